"""Each paper's machines and workload, built from its file in data/sites/."""

from casestudies.sites.ensembles.ensemble import Ensemble
from casestudies.sites.ensembles.reconstruction import Reconstruction
from casestudies.sites.nas.site import NasSite, draw_outages, nas_site
from casestudies.sites.newcastle.site import NewcastleSite, newcastle_site
from casestudies.sites.parameters import site_parameters
from casestudies.sites.scc.site import SccSite, scc_site
from casestudies.sites.trestles.site import TrestlesSite, trestles_site
from casestudies.sites.wrapping.site import WrappingSite, wrapping_site
from casestudies.sites.wrapping.slurm_recording import SlurmRecording

__all__ = [
    "Ensemble",
    "NasSite",
    "NewcastleSite",
    "Reconstruction",
    "SccSite",
    "SlurmRecording",
    "TrestlesSite",
    "WrappingSite",
    "draw_outages",
    "nas_site",
    "newcastle_site",
    "scc_site",
    "site_parameters",
    "trestles_site",
    "wrapping_site",
]
