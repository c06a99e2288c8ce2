name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # The packages are built from Debian 12's libraries.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: cargo xtask dist
      - name: Check that the tag is the version
        run: test -e "target/dist/mcpbox-${GITHUB_REF_NAME#v}-x86_64-linux"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      packages: write
      # For PyPI's trusted publishing.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - name: Publish the files
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/*
      - name: Publish the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          podman login --username "$GITHUB_ACTOR" --password-stdin "${image%%/*}" <<<"$GH_TOKEN"
          podman manifest create all
          for archive in dist/*.oci.tar; do podman manifest add all "oci-archive:$archive"; done
          podman manifest push --all all "docker://$image"
      - run: mkdir wheels && mv dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
