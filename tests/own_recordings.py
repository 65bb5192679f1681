"""Small recordings in the formats that users bring, with contents that tests can work out by hand."""

import io
import json
import re

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from helpers import ROOT, refusal, vtwm
from vtwm.episodes.store import Store


def documented(page, language, containing=""):
    """The first code block of a page in docs/ that has some text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def _command(source, mapping):
    out, path = source.parent / "store", source.parent / "map.yaml"
    if mapping is not None:
        path.write_text(mapping)
    return out, ["import", source, "--out", out, *(["--map", path] if mapping is not None else [])]


def imported(source, mapping=None):
    out, command = _command(source, mapping)
    vtwm(*command)
    return Store(out)


def refused(capsys, source, mapping=None):
    """The message of an import that must fail, and leave no store."""
    out, command = _command(source, mapping)
    message = refusal(capsys, *command)
    assert not out.exists()
    return message


def write_csv(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))


def grey(number):
    """A frame whose brightness is its number, which survives compression."""
    return np.full((32, 48, 3), 8 * (number % 32), np.uint8)


def frame_numbers(images):
    return np.rint(np.mean(images, axis=(1, 2, 3)) / 8).astype(int).tolist()


def write_video(path, count, fps, codec="libx264"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"g": "7", "qp": "1"} if codec == "libx264" else {}
        stream = container.add_stream(codec, fps, options=options, width=48, height=32)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey(number), format="rgb24")))
        container.mux(stream.encode())


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def write_robomimic(path, lengths=(8, 6, 7), next_obs=True, masks=None, force="finger_force", width=6):
    """Observation t of demo e holds 100 e + t, plus a tenth of the channel's number; action t holds −t."""
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for number, length in enumerate(lengths):
            demo, steps = file.create_group(f"data/demo_{number}"), np.arange(length + 1.0)
            observed = 100 * number + steps[:, None] + np.arange(width) / 10
            for key, values in {force: observed, "cube_z": 800 + steps}.items():
                demo[f"obs/{key}"] = values[:-1]
                if next_obs:
                    demo[f"next_obs/{key}"] = values[1:]
            demo["actions"], demo["rewards"] = -steps[:-1, None].repeat(2, axis=1), steps[:-1] + 0.5
        for mask, names in (masks or {}).items():
            file[f"mask/{mask}"] = np.array(names, dtype="S")
    return path


def write_lerobot(root, version, lengths=(9, 12, 10), camera="video", change=None, **info):
    """Row t of episode e has state 100 e + t + (0, .1, .2, .3) and action −t, at 10 Hz.

    A version 3 file holds two episodes. `change` edits each episode's columns before they are written.
    """
    packed, key = version == "v3.0", "observation.images.front"
    features = {
        "observation.state": {"dtype": "float32", "shape": [4], "names": ["a", "b", "left", "right"]},
        "action": {"dtype": "float32", "shape": [1], "names": {"motors": ["grip"]}},
        "observation.tactile": {"dtype": "float32", "shape": [2, 2], "names": ["finger", "axis"]},
        "next.reward": {"dtype": "float32", "shape": [1], "names": None},
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
        key: {"dtype": camera, "shape": [32, 48, 3], "names": ["height", "width", "channels"]},
    }
    if packed:
        place = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        data, video = f"data/{place}.parquet", f"videos/{{video_key}}/{place}.mp4"
    else:
        data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    listing, tables, frames = [], {}, {}
    for number, length in enumerate(lengths):
        steps = np.arange(length)
        state = (100 * number + steps[:, None] + np.arange(4) / 10).astype(np.float32)
        columns = {
            "observation.state": pa.array(state.tolist(), pa.list_(pa.float32(), 4)),
            "observation.tactile": state.reshape(-1, 2, 2).tolist(),
            "action": -steps.astype(np.float32),
            "next.reward": steps + 0.5,
            "timestamp": (steps / 10).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(length, number),
        }
        if camera == "image":
            columns[key] = [{"bytes": png(grey(step)), "path": f"frame_{step:06d}.png"} for step in steps]
        places = {"chunk_index": 0, "file_index": number // 2}
        names = places | {"episode_chunk": number // 2, "episode_index": number, "video_key": key}
        table = pa.table(columns | (change(number, columns) if change else {}))
        tables.setdefault(root / data.format(**names), []).append(table)
        before = frames.get(root / video.format(**names), 0)
        frames[root / video.format(**names)] = before + length
        listing.append({"episode_index": number, "tasks": ["lift the egg"], "length": length})
        if packed:
            listing[-1] |= {f"{part}/{n}": i for part in ("data", f"videos/{key}") for n, i in places.items()}
            listing[-1][f"videos/{key}/from_timestamp"] = before / 10
            listing[-1][f"videos/{key}/to_timestamp"] = (before + length) / 10
    for path, parts in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.concat_tables(parts), path)
    for path, count in frames.items() if camera == "video" else ():
        write_video(path, count, 10)
    (root / "meta/episodes/chunk-000" if packed else root / "meta").mkdir(parents=True)
    if packed:
        pq.write_table(pa.Table.from_pylist(listing), root / "meta/episodes/chunk-000/file-000.parquet")
    else:
        (root / "meta/episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in listing))
    usual = {"codebase_version": version, "fps": 10, "chunks_size": 2, "total_episodes": len(lengths)}
    usual |= {"splits": {"train": f"0:{len(lengths)}"}, "data_path": data, "video_path": video}
    (root / "meta/info.json").write_text(json.dumps(usual | {"features": features} | info))
    return root
