"""The place of the compiled bindings, which are the package's lowest layer.

Python prefers the extension module of the same name, so this file runs only in a checkout that has not been built.
"""

raise ImportError("Shoal's engine has not been built for this Python. Run `make python` in the checkout.")
