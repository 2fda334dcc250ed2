"""All that Shoal does with other libraries beyond their public interfaces.

That is every use of a private name, every patch at run time, and every error that can be told apart only by its text.
Each library has a module here, which states the versions that it was tested on. The names of PyTorch's operators
stand in `torch/_capture`, beside their rules.
"""
