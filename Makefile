# Needs Python 3.11 or later and a C++20 compiler. Most targets share the virtual environment VENV.
PYTHON ?= python3
VENV ?= .venv

# The CUDA extra that the NVIDIA driver supports, if there is one.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12))
GPU_VENV := $(if $(CUDA),$(VENV)-$(CUDA),$(VENV))

NATIVE := pyproject.toml CMakeLists.txt $(shell find csrc -type f)

.PHONY: test test-slow test-full record-compilations planted-faults demo lint docs reference notebooks endurance bench gpu-audit gpu-model gpu-test gpu-bench clean

# Idle BLAS threads spin, and would starve the other workers. A file's tests share programs, so
# one worker takes them all.
PYTEST := OPENBLAS_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --no-loadscope-reorder --quiet

test: $(VENV)/installed
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/installed
	$(PYTEST) -m slow

test-full: $(VENV)/tools
	$(PYTEST) --full
	PATH="$(abspath $(VENV))/bin:$$PATH" .ci/check-nvidia $(abspath $(VENV))/bin/python --full
	PYTHON=$(VENV)/bin/python tests/gpu/run --no-build --rehearse
	$(MAKE) gpu-audit
	$(MAKE) gpu-model MODEL='eigvals eigsh --size 4096 --devices 2'

# For example: make record-compilations FILES=tests/routines/test_qr.py
record-compilations: $(VENV)/installed
	$(PYTEST) --record-compilations -m 'not slow' $(FILES) || [ $$? = 5 ] # pytest's status for no tests
	$(PYTEST) --record-compilations -m slow $(FILES) || [ $$? = 5 ]

# Checks the tests. For example: make planted-faults FAULTS=nan-pivot-passes
planted-faults: $(VENV)/tools
	PATH="$(abspath $(VENV))/bin:$$PATH" PYTHONPATH=tests $(VENV)/bin/python -m planted.plant $(FAULTS)

demo: $(GPU_VENV)/installed
	$(GPU_VENV)/bin/python examples/heisenberg.py

lint: $(VENV)/tools
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy jaxmg/_api/*.py # which their stubs hide from the run above
	$(VENV)/bin/lint-imports --no-cache --no-logo
	find csrc tests -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' | xargs $(VENV)/bin/clang-format --dry-run --Werror

docs: $(VENV)/tools
	$(VENV)/bin/mkdocs build --strict --site-dir build/site

reference: $(VENV)/installed
	$(VENV)/bin/python docs/reference.py

notebooks: $(VENV)/installed
	$(VENV)/bin/jupyter-execute --inplace notebooks/*.ipynb

BENCHMARKS := against_peers stages number_types growth refinement partial_spectra long_matrices product own_products grids overhead first_result crossover tiles verification false_alarms chains memory program_memory program_time load_and_save

bench: $(VENV)/installed
	for name in $(BENCHMARKS); do echo "== $$name" && $(VENV)/bin/python benchmarks/$$name.py || exit; done

endurance: $(VENV)/installed
	PYTHONPATH=tests $(VENV)/bin/python tests/endurance/soak.py
	PYTHONPATH=tests $(VENV)/bin/python tests/endurance/many_sizes.py
	$(VENV)/bin/python tests/endurance/large_shard.py

# Compiles for H100s, and needs no GPU. For example: make gpu-audit AUDIT='potrs --tree'
AUDIT ?= --check

gpu-audit: $(VENV)-cuda-compiler/installed
	$(<D)/bin/python benchmarks/for_h100s.py $(AUDIT)

# A model of the times on H100s, likewise. For example: make gpu-model MODEL='gesv --depth 1'
gpu-model: $(VENV)-cuda-compiler/installed
	$(<D)/bin/python benchmarks/time_model.py $(MODEL)

# For example: make gpu-test OPTIONS='--seconds 180 --rows 33-90'
gpu-bench:
	PYTHON=$(PYTHON) tests/gpu/run --bench $(OPTIONS)

gpu-test:
	PYTHON=$(PYTHON) tests/gpu/run $(OPTIONS)

clean:
	rm -rf build dist $(VENV) $(VENV)-cuda*

$(VENV)/installed: $(NATIVE)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[examples,lineax,test,test-libraries]'
	touch $@

$(VENV)-%/installed: $(NATIVE)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(VENV)-cuda-compiler/installed: $(NATIVE)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . 'jax[cuda13-local]' nvidia-cuda-nvcc
	touch $@

$(VENV)/tools: $(VENV)/installed .ci/tools.txt docs/requirements.txt
	$(@D)/bin/python -m pip install --quiet --requirement .ci/tools.txt
	touch $@
