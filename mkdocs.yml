site_name: jaxmg
theme:
  name: material
  font: false
exclude_docs: |
  requirements.txt
  reference.py
  __pycache__
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
nav:
  - Install: index.md
  - Overview: overview.md
  - Distribute a program: distribute.md
  - Port a program: porting.md
  - Load and save a matrix: files.md
  - Guide: guide.md
  - Eigenproblems and matrix functions: eigen.md
  - A few eigenpairs or singular triplets: partial.md
  - General matrices: general.md
  - Linear systems: solves.md
  - QR, least squares and the SVD: rectangles.md
  - Products: products.md
  - Derivatives, batches and shard_map: jax.md
  - Tile size, grid and memory: tiles.md
  - Tridiagonal systems and recurrences: chains.md
  - Many GPUs and many hosts: clusters.md
  - Threads, many shapes and saved programs: programs.md
  - NetKet and the other jaxmg: other_jaxmg.md
  - Accuracy and failure: accuracy.md
  - Performance: performance.md
  - Limits: limits.md
  - Design: design.md
  - The CUDA kernels: gpu.md
  - The cusolvermg backend: cusolvermg.md
  - API reference: api.md
  - Development: development.md
