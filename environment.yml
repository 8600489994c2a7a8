# The versions are those of requirements.txt; a test keeps the two files in step.
name: casestudies
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - charset-normalizer
  - filelock
  - ipykernel=7.4.0
  - ipywidgets=8.1.9
  - joblib=1.6.0
  - jupyterlab=4.6.4
  - matplotlib-base=3.11.2
  - numba=0.68.0
  - numpy=2.4.6
  - pandas=3.0.6
  - papermill=2.7.0
  - pooch=1.9.0
  - pyarrow=25.0.0
  - scipy=1.17.1
  - seaborn=0.13.2
  - statsmodels=0.15.0
  - tqdm=4.70.1
  - typer=0.27.3
  - xopen=2.1.0
  - tabulate
  - python-tzdata
  - hypothesis
  - pytest
  - pip
  - pip:
      - cma==4.6.0
      - fitter==1.8.1
      - msgspec==0.22.0
      - -e .
