# robosuite needs MuJoCo 3, so it gets an environment of its own.
PYTHON ?= python3

.PHONY: robosuite
robosuite: .venv-robosuite/.installed

# robosuite's own requirements add a desktop OpenCV, which needs OpenGL, and input drivers, which need a compiler.
.venv-robosuite/.installed: robosuite.mk
	$(PYTHON) -m venv --clear .venv-robosuite
	.venv-robosuite/bin/python -m pip install --quiet --no-compile --disable-pip-version-check \
		mujoco==3.3.7 'numpy<3' numba scipy pillow termcolor opencv-python-headless
	.venv-robosuite/bin/python -m pip install --quiet --no-compile --disable-pip-version-check --no-deps robosuite==1.5.2
	MUJOCO_GL=disable .venv-robosuite/bin/python -c "import logging; logging.disable(); import robosuite"
	touch $@
