# Builds and tries the wheels for a tag such as v0.2.0, and attaches them to a draft of its release.
name: release
on:
  push:
    tags: ["v*"]

jobs:
  wheels:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      # The wheels are built in a Debian 11 within this one, which takes mounts.
      options: --privileged
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make test-install
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  draft:
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheels
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
