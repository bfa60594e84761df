# Where `repro run TEST` reruns a test. `-p host` picks one platform.
matrix:
  platform: [host, debian-12/amd64, debian-12/arm64]
  # Any condition is an axis too, and include and exclude work as in GitHub Actions:
  # env.OMP_NUM_THREADS: [1, 8]

suite:
  framework: pytest
  # Containers get the project's declared dependencies, pytest, and an editable install. To change that:
  # system-packages: [libgomp1]
  # requirements: [-r requirements-test.txt]
  # build: [pip install .]

defaults:
  attempts: 100
