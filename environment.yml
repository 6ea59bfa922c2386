# The CPU environment. docs/install.md has the three lines to change for CUDA.
name: hoi_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu_py312*
  - pytorch=2.10.*=cpu*
  # The tracker needs OpenCV's desktop wheel, which needs these even on a server.
  - libgl
  - libglib
  - pip
  - pip:
      - -e .[video,export,app,dev]
