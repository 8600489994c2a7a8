"""NASA's NAS machines, after Jones and Nitzberg."""
