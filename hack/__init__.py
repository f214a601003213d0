"""Tools for the maintainers of this project. They are no part of the package."""
