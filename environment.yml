name: hoi_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu_py312*
  - pytorch=2.10.*=cpu*
  - pip
