"""Only for colcon and for editable installs. The metadata is in pyproject.toml."""

import sys

import setuptools

# Older ones ignore pyproject.toml, and "succeed" with an empty package called UNKNOWN.
if int(setuptools.__version__.split(".")[0]) < 68:
    sys.exit("robot_rl needs setuptools 68 or later. Run: python3 -m pip install 'setuptools>=68'")


class Distribution(setuptools.Distribution):
    def has_data(self):
        """Without it, `pip install -e` leaves the data files out."""
        return True

    def parse_config_files(self, *arguments, **options):
        super().parse_config_files(*arguments, **options)
        # colcon evaluates the repr of every option, and that of a SpecifierSet is not Python.
        self.python_requires = self.metadata.python_requires = str(self.python_requires)


setuptools.setup(distclass=Distribution)
