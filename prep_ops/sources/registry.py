"""Which module reads which kind of source."""

import importlib

from prep_ops.fetch.inputs import Inputs
from prep_ops.sources.base import Source
from prep_ops.spec import sources as settings_of

# Imported when used: a refresh with no change must not pay for every format's libraries.
_MODULES = {
    settings_of.UrlsSource: "urls",
    settings_of.FolderSource: "folder",
    settings_of.PmdSource: "pmd.subsets",
    settings_of.ManifestSource: "manifest",
    settings_of.DownloadedSource: "downloaded",
    settings_of.ArraySource: "classic",
    settings_of.ImageNetSource: "imagenet",
    settings_of.CelebASource: "celeba",
    settings_of.WebDatasetSource: "webdataset",
    settings_of.DatasetSource: "dataset",
    settings_of.LmdbSource: "lmdb_resized",
    settings_of.PickledLmdbSource: "lmdb_pickled",
}


def open_source(settings: settings_of.Source, inputs: Inputs) -> Source:
    """Find the source's files and note them in `inputs`. No row is read yet."""
    source: Source = importlib.import_module(f"prep_ops.sources.{_MODULES[type(settings)]}").open_source(
        settings, inputs
    )
    return source
