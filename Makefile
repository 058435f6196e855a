PYTHON ?= python3
VENV ?= .venv
OTHER_PYTHONS ?= 3.10 3.12
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# Headless OpenGL, what robosuite's OpenCV links to, and a compiler for its evdev.
APT_PACKAGES := libosmesa6 libgl1 libglib2.0-bin python3-venv python3-dev gcc git

apt_install = { echo "Installing $(1)"; $(SUDO) apt-get update -qq; \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(1); }

.PHONY: demo test test-slow test-pythons lint install install-tests browser system constraints

demo: install
	$(BIN)/robot-rl demo

# The ROS tests run in real time, and need the cores to themselves.
test: install-tests lint
	$(BIN)/python -m compileall -q robot_rl ros_nodes datasets  # hundreds of processes are about to import them
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/ros
	$(BIN)/pytest tests/ros

test-slow: install-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "slow and not alone" --numprocesses 2 --dist worksteal
	$(BIN)/pytest -m "slow and alone"
	@$(MAKE) --no-print-directory test-pythons

# The variable is for pyenv, whose python3.10 otherwise refuses to run.
test-pythons:
	@for version in $(OTHER_PYTHONS); do \
		python=$$(PYENV_VERSION=$$version python$$version -c "import sys; print(sys.executable)") \
			|| { echo "Install Python $$version, or leave it out of OTHER_PYTHONS."; exit 1; }; \
		$(MAKE) --no-print-directory test PYTHON=$$python VENV=$(VENV)-$$version || exit 1; \
	done

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(VENV)/.installed

# Even an editable install copies the launch files.
$(VENV)/.installed: pyproject.toml constraints.txt $(wildcard launch/*.* launch/robots/* resource/*) | system
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[training,simulators,formats,cluster,dev]"
	touch $@

# The ROS wheels crash beside a sourced ROS, so they are left out then. Ubuntu has Chromium only as a snap.
install-tests: system
	@$(MAKE) --no-print-directory --jobs 2 browser install $(if $(ROS_DISTRO),,$(VENV)/.ros-wheels)

browser:
	@command -v chromium >/dev/null || $(call apt_install,chromium) || echo "The page's tests will skip."

$(VENV)/.ros-wheels: $(VENV)/.installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[ros-wheels]"
	touch $@

system:
	@! command -v apt-get >/dev/null || dpkg -s $(APT_PACKAGES) >/dev/null 2>&1 || $(call apt_install,$(APT_PACKAGES))

# Needs uv. Versions that are already in the file stay, unless a range in pyproject.toml rules them out.
constraints:
	uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.10 \
		--no-annotate --no-header -o constraints.txt
