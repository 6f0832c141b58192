import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import resight
from resight import InputError, Model
from resight.models.network import Architecture, Network


def test_paths_images_and_arrays_embed_alike(run, beetles):
    model, paths = resight.load(run), sorted(beetles.glob("*/*.jpg"))[:7]
    vectors = model.embed(paths)
    assert (vectors.dtype, vectors.shape) == (np.float32, (7, 128))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(vectors, run.embeddings[:7], atol=1e-5)
    np.testing.assert_allclose(model.embed(str(paths[0])), vectors[:1], atol=1e-5)
    opened = [Image.open(path) for path in paths]
    arrays = np.stack(opened)
    np.testing.assert_allclose(model.embed(iter(opened)), model.embed(arrays), atol=1e-5)
    np.testing.assert_allclose(model.embed(arrays[0]), model.embed(arrays)[:1], atol=1e-5)
    assert (model.embed(arrays) * vectors).sum(1).min() > 0.99  # files decode at a reduced scale
    assert model.embed([]).shape == (0, 128)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("gone.jpg", r"gone\.jpg"),
        (np.zeros((3, 20, 20)), "height, width"),
        (np.full((9, 9), 200.0), "0 to 1"),
    ],
)
def test_an_unreadable_item_is_an_error_and_never_a_missing_row(run, item, message):
    with pytest.raises(InputError, match=message):
        resight.load(run).embed([np.zeros((9, 9)), item])


@pytest.mark.parametrize(
    "name", ["resnet18", "test_vit", "test_convnext", "mobilenetv3_small_050", "small"]
)
@pytest.mark.parametrize("dim", [0, 24])
def test_backbones_save_and_load(tmp_path, name, dim):
    model = Model(Network(Architecture(name, (64, 32), dim)))
    pixels = np.random.default_rng(0).integers(0, 255, (3, 64, 32, 3), np.uint8)
    model.save(tmp_path / "m")
    vectors = Model.load(tmp_path / "m").embed(pixels)
    assert vectors.shape == (3, dim or model.dim)
    np.testing.assert_allclose(vectors, model.embed(pixels), atol=1e-6)


def test_local_weights_are_used_with_their_own_preprocessing(tmp_path):
    source = timm.create_model("test_resnet").eval()
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    network = Network(
        Architecture("test_resnet", (32, 32)), weights=str(tmp_path / "w.safetensors")
    )
    x, config = torch.rand(2, 3, 32, 32), source.pretrained_cfg
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = source.forward_head(source.forward_features((x - mean) / std), pre_logits=True)
    torch.testing.assert_close(network.eval()(255 * x).features, expected)


def test_missing_weights_never_mean_a_random_start(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(InputError, match=r"(?s)no route.*--weights"):
        Network(Architecture("resnet18.tv_in1k", (32, 32)), pretrained=True)
    with pytest.raises(InputError, match="no weights file"):
        Network(Architecture("resnet18", (32, 32)), weights="gone.pt")
    with pytest.raises(InputError, match="Unknown backbone"):
        Network(Architecture("resnet19", (32, 32)))
