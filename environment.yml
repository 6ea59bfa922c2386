# The CPU environment. Detectron2's newest ready-made build is for Python 3.13 and PyTorch 2.9.
name: hoi_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.13  # The solver takes the newest for which Detectron2 has a build.
  - detectron2=0.6=cpu*
  - pytorch>=2.9.1,<2.16=cpu*
  - mediamtx  # The RTSP server of the tests.
  - pip
  - pip:
      - -c constraints.txt
      - -e .[video,export,app,interop,dev]
