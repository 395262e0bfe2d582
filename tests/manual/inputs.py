"""Miniatures of every input that the manual names."""

import pickle

import datasets
import tokenizers
import transformers

from prep_ops.formats.lmdb_file import LmdbWriter
from tests.support import layouts
from tests.support.mirror import coco_files, json_lines, tarred
from tests.support.pictures import encoded, jpeg, scene

ROWS = 20


def write_inputs(project, site):
    for name in ("cats", "cats-2026-05-01", "cats-2026-05-02"):
        project.serve(site, range(ROWS - name.endswith("01")), f"lists/{name}.tsv")
    images = {f"{number}.jpg": jpeg(number) for number in range(ROWS)}
    folders = {
        "mirror": coco_files() | layouts.idx_files() | {"cifar-10-python.tar.gz": layouts.cifar_archive()},
        "celeba": layouts.celeba_files(is_kaggle=False),
        "photos/cats": {name: jpeg(f"photo {name}") for name in images},
        "pets": {f"{('cat', 'dog')[at % 2]}/{at}.jpg": encoded(scene(at, (90, 70))) for at in range(ROWS)},
        "lvis/images": images,
        "prompts/images": {name: jpeg(name, (45, 35)) for name in images},
        "prompts": {"train.jsonl": json_lines({"image_name": name, "text": "a cat"} for name in images)},
        "tars": {"00000.tar": tarred(images, "w")},
    }
    for side in (8, 16, 32, 64):
        names = ["val_data", *(f"train_data_batch_{number}" for number in range(1, 11))]
        folders[f"imagenet{side}"] = {name: layouts.imagenet_batch(at, side) for at, name in enumerate(names)}
    for folder, files in folders.items():
        for name, data in files.items():
            project.write(f"{folder}/{name}", data)
    _write_curated(project, site)
    _write_tables(project.folder, images)
    _write_lmdbs(project.folder)
    _write_tokenizer(project.folder / "tokenizer")


def _write_curated(project, site):
    urls = [site.add(f"/sharp-{number}.jpg", encoded(scene(number, (60, 60)))) for number in range(4)]
    project.write("lists/laion.csv", "URL,TEXT,punsafe\n" + "".join(f"{url},a cat,0.1\n" for url in urls))
    columns = {"URL": urls, "TEXT": ["a cat"] * 4, "punsafe": [0.1] * 4, "similarity": [0.3] * 4}
    datasets.Dataset.from_dict(columns).to_parquet(project.write("lists/laion/0.parquet", b""))
    project.write("lists/recaptions.csv", f"URL,recaption\n{urls[0]},a grey cat\n")
    project.write("blocked.txt", urls[1])
    project.write("benchmarks/exam.jpg", encoded(scene(2, (90, 90))))


def _write_tables(folder, images):
    captions = {"url": [f"http://127.0.0.1/{name}" for name in images], "short_caption": ["a cat"] * ROWS}
    datasets.Dataset.from_dict(captions).to_parquet(folder / "lvis/captions.parquet")
    saved = datasets.Dataset.from_dict({"image": [{"bytes": data, "path": None} for data in images.values()]})
    saved.cast_column("image", datasets.Image()).save_to_disk(folder / "saved_dataset")


def _write_lmdbs(folder):
    with LmdbWriter(folder / "faces.lmdb") as writer:
        writer.put_picture(0, [32], [jpeg(0, (32, 32))])
        writer.put_length(1)
    with LmdbWriter(folder / "imagenet32_train.lmdb") as writer:
        writer.put(b"0", pickle.dumps((layouts.noise(0, 3 * 32 * 32), 1)))
        writer.put(b"__keys__", pickle.dumps([b"0", b"1"]))
        writer.put(b"__len__", pickle.dumps(2))


def _write_tokenizer(folder):
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "</s>": 1, "cat": 2}, "<unk>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{{ messages[0].role }} {{ messages[0].content }}"
    words = {"unk_token": "<unk>", "eos_token": "</s>", "chat_template": template}
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **words).save_pretrained(folder)
