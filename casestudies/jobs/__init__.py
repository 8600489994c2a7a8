"""The job table. Its `attrs` are in `casestudies.metadata`, and its running jobs in `casestudies.exports`."""
