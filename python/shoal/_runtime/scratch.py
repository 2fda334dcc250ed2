"""The temporary folder of a worker process."""

import os
import subprocess
import tempfile
from pathlib import Path


def make_scratch_folder() -> Path:
    """Makes a folder that is removed when this process ends, even if it is killed."""
    folder = tempfile.mkdtemp(prefix="shoal-")
    reading, _held_until_the_end = os.pipe()
    remover = ["sh", "-c", 'exec 3<&0; { cat <&3; rm -rf "$0"; } &', folder]
    subprocess.run(remover, stdin=reading, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    os.close(reading)
    return Path(folder)
