"""Files as people really save them give the inputs that clean ones do."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from layer_tests.cli import media
from layer_tests.cli.model_paths import ModelName

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Grüße\nsecond line\n"),
        ("a.TXT", "\ufeffGrüße \r\n\r\nsecond line"),
        ("a.txt", "Grüße\rsecond line\r"),
        ("a.jsonl", '\ufeff"Grüße"\r\n\n{"id": 2, "text": "second line"}'),
    ],
)
def test_text(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert [texts for _, texts in media.lines_in(tmp_path / name)] == [["Grüße"], ["second line"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Grüße".encode("utf-16"), "not in UTF-8"),
        ("a.txt", b"\n \n", "holds no text"),
        ("a.jsonl", b'"one"\n{"sentence": "two"}', "line 2 must be a string"),
        ("a.jsonl", b'{"text": "cut', "line 1 is no JSON"),
    ],
)
def test_text_that_is_unclear_names_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        media.lines_in(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGBA", "CMYK", "16 bits", "turned"])
def test_images(mode, tmp_path):
    image, exif = Image.fromarray(GREY), Image.Exif()
    if mode == "turned":
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    else:
        image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "16 bits" else image.convert(mode)
    image.save(path := tmp_path / ("a.tif" if mode == "CMYK" else "a.png"), exif=exif)
    assert np.array_equal(media.image_in(path), np.stack([GREY] * 3, -1))


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [("a.wav", 44100, 2, "PCM_24"), ("a.wav", 8000, 1, "PCM_U8"), ("a.flac", 48000, 1, "PCM_16")],
)
def test_sound(name, rate, channels, subtype, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / name, np.stack([tone(rate)] * channels, 1), rate, subtype)
    np.testing.assert_allclose(media.sound_in(tmp_path / name, 16000)[50:-50], tone(16000)[50:-50], atol=0.015)


def test_a_mistyped_path_is_not_taken_for_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert ModelName.of("openai/whisper-tiny").is_pretrained
    assert not ModelName.of("other/net.py").is_pretrained
    with pytest.raises(ValueError, match="is no FILE"):
        ModelName.of("models/secret")
