"""Every use of a private name of another library, with the versions that it was tested on."""
