"""Splits by whole trajectory, shared by every DataModule."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from vtwm.episodes.names import key, label
from vtwm.episodes.pieces import ONE_RECORDING, PIECE_OF, STILL, recordings
from vtwm.episodes.schema import ROLES, role_of
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.stats.conformal import episodes_needed

SHARES = {"valid": 0.1, "calibration": 0.15}
MIN_CALIBRATION = episodes_needed(0.1)
"""Fewer episodes give infinite bounds at the default miss rate."""
ENOUGH_EPISODES = 25
"""A store of this size can spare `MIN_CALIBRATION`, as long as `MIN_TRAIN` episodes stay in train."""
MIN_TRAIN = 3
STORED_CALIBRATION, DRAWN_CALIBRATION = episodes_needed(0.05), 100
"""Episodes from which a store's own calibration split, or a drawn one, is used in place of cross-fitting."""

Value = str | int | float
Splits = dict[str, list[str]]
"""Episode names for `train`, `valid`, `calibration` and each split whose name begins with `test`."""


@dataclass
class SplitConfig:
    """How to make the splits that a store lacks. Splits that it has are kept.

    Args:
        valid: Share of the training pool to set aside for validation. If unset, 0.1.
        calibration: Likewise, for calibration. If unset, 0.15, but from 25 episodes up at least the nine
            that a finite 90% bound needs. A model that cross-fits sets aside only the shares that are given.
        test: Likewise, for testing.
        seed: Seed of the draw. It is apart from the training seed, so that seeds share a split.
        group_by: An episode tag, such as `object` or `day`, whose episodes stay in one split.
        hold_out: Tag values, as in `{box: [tall]}`. Their episodes leave train, valid and
            calibration, and become `test_held_out`.
    """

    valid: float | None = None
    calibration: float | None = None
    test: float = 0.15
    seed: int = 0
    group_by: str | None = None
    hold_out: dict[str, list[Value] | Value] = field(default_factory=dict)


def resolve_splits(store: Store, config: SplitConfig) -> Splits:
    """The store's own splits, completed by `config` and checked to share no episode."""
    splits = _stored(store)
    assigned = {name for names in splits.values() for name in names}
    splits.setdefault("train", [name for name in store.entries if name not in assigned])
    if any(values != [] for values in config.hold_out.values()):
        _hold_out(store, splits, config.hold_out)
    missing = [role for role in ROLES[1:] if not any(split.startswith(role) for split in splits)]
    if missing:
        splits |= _carve(store, splits["train"], missing, config)
    if not splits["train"]:
        raise InputError(f"{store.root} has no episodes left for training")
    _check_disjoint(store, splits, config.group_by)
    return {split: splits[split] for role in ROLES for split in splits if split.startswith(role)}


def cross_fitted(
    store: Store, splits: Splits, config: SplitConfig, always: bool = False
) -> tuple[Splits, dict[str, int]]:
    """`splits` with the shares that nobody asked for back in train, and each episode's place in a draw.

    Dealing the places out gives the folds. Unless `always`, there are none where calibration has enough
    episodes of its own.
    """
    stored = _stored(store)
    enough = STORED_CALIBRATION if "calibration" in stored else DRAWN_CALIBRATION
    scores = len(set(recordings(store, splits["calibration"])))
    if not always and (config.calibration is not None or scores >= enough):
        return splits, {}
    unasked = [role for role in SHARES if role not in stored and getattr(config, role) is None]
    training = {name for role in ("train", *unasked) for name in splits[role]}
    splits = {split: names for split, names in splits.items() if split not in unasked}
    splits["train"] = [name for name in store.entries if name in training]
    calibrating = splits["train"] + splits.get("calibration", [])
    if _distinct(store, calibrating) < MIN_CALIBRATION:  # with folds, validation picks no checkpoint
        calibrating += splits.get("valid", [])
    groups = _groups(store, calibrating, config.group_by)
    order = np.random.default_rng(config.seed).permutation(len(groups))
    return splits, {name: int(place) for place, group in zip(order, groups, strict=True) for name in group}


def select(store: Store, split: str, config: SplitConfig) -> list[str]:
    """The episodes of one of the store's splits, of one that `config` draws, or of `all`."""
    if split in store.splits:
        return store.splits[split]
    if split == "all":
        return list(store.entries)
    drawn: Splits = {}
    with suppress(InputError):  # a store too small to train on still has its own splits to offer
        drawn = resolve_splits(store, config)
    if split not in drawn:
        known = ", ".join(dict.fromkeys([*store.splits, *drawn, "all"]))
        raise InputError(f"{store.root} has no split {split!r}; it has: {known}")
    return drawn[split]


def names_of_tests(splits: Splits) -> list[str]:
    return [split for split in splits if split.startswith("test")]


def _stored(store: Store) -> Splits:
    """The store's splits that have a role. Other masks, such as robomimic's `20_percent`, may overlap."""
    splits: Splits = {}
    for split, names in store.splits.items():
        if names and (role := role_of(split)):
            splits[role] = list(dict.fromkeys(splits.get(role, []) + names))
    return splits


def _tag(store: Store, name: str, tag: str) -> str:
    tags = store.entries[name].tags
    if tag not in tags and (tag := key(tag)) not in tags:
        raise InputError(f"episode {name} has no tag {tag!r}; it has: {', '.join(tags) or 'none'}")
    return str(tags[tag])


def _hold_out(store: Store, splits: Splits, hold_out: dict[str, list[Value] | Value]) -> None:
    roles = [role for role in ROLES[:3] if role in splits]
    held: dict[str, None] = {}
    for tag, given in hold_out.items():
        values = {label(str(value)) for value in (given if isinstance(given, list) else [given])}
        found = {name: label(_tag(store, name, tag)) for role in roles for name in splits[role]}
        if unknown := values - set(found.values()):
            known = ", ".join(sorted(set(found.values())))
            raise InputError(f"hold_out: no episode has {tag} {min(unknown)!r}; there are: {known}")
        held |= dict.fromkeys(name for name, value in found.items() if value in values)
    for role in roles:
        splits[role] = [name for name in splits[role] if name not in held]
        if role != "train" and not splits[role]:
            del splits[role]
    splits["test_held_out"] = list(held)


def _marks(store: Store, name: str, group_by: str | None) -> list[tuple[str, str]]:
    """What an episode shares with its copies, with its recording's other pieces, and with its group."""
    entry = store.entries[name]
    marks = [] if entry.tags.get(STILL) else [("recording", entry.fingerprint)]
    marks += [(PIECE_OF, entry.tags[PIECE_OF])] if PIECE_OF in entry.tags else []
    return marks + ([(group_by, _tag(store, name, group_by))] if group_by else [])


def _groups(store: Store, names: Iterable[str], group_by: str | None = None) -> list[list[str]]:
    """The episodes that must stay together, as they share a mark."""
    joined = DisjointSet(names := list(names))
    first: dict[tuple[str, str], str] = {}
    for name in names:
        for mark in _marks(store, name, group_by):
            if not (group_by and mark[0] == "recording"):  # a copy in another group is refused, not joined
                joined.merge(first.setdefault(mark, name), name)
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(joined[name], []).append(name)
    return list(groups.values())


def _carve(store: Store, pool: list[str], roles: list[str], config: SplitConfig) -> Splits:
    """Divide `pool` into train and `roles`, by whole groups."""
    shares = {role: SHARES[role] if (share := getattr(config, role)) is None else share for role in roles}
    if not (all(share > 0 for share in shares.values()) and sum(shares.values()) < 1):
        raise InputError(f"the split shares {shares} must be positive and add up to less than 1")
    groups = _groups(store, pool, config.group_by)
    sizes = {role: max(1, round(share * len(groups))) for role, share in shares.items()}
    if sum(sizes.values()) >= len(groups):
        cut = any(PIECE_OF in store.entries[name].tags for name in pool)
        kind = config.group_by or ("recording" if cut else "episode")
        reason = f", as {ONE_RECORDING}" if cut else ""
        raise InputError(
            f"{store.root} has {len(groups)} distinct {kind}s to divide among "
            f"train, {', '.join(shares)}; at least {sum(sizes.values()) + 1} are needed{reason}"
        )
    order = np.random.default_rng(config.seed).permutation(len(groups))
    parts = dict(zip([*sizes, "train"], np.split(order, np.cumsum([*sizes.values()])), strict=True))
    automatic = "calibration" in roles and config.calibration is None
    if automatic and _distinct(store, store.entries) >= ENOUGH_EPISODES:
        _fill_calibration(parts, np.array([_distinct(store, group) for group in groups]))
    return {role: [name for group in sorted(part) for name in groups[group]] for role, part in parts.items()}


def _distinct(store: Store, names: Iterable[str]) -> int:
    return len(_groups(store, names))


def _fill_calibration(parts: dict[str, np.ndarray], episodes: np.ndarray) -> None:
    """Move groups, of `episodes` each, from train until bounds are finite, if train can spare them."""
    lacking = MIN_CALIBRATION - episodes[parts["calibration"]].sum()
    count = np.searchsorted(np.cumsum([0, *episodes[parts["train"]]]), lacking)
    moved, left = np.split(parts["train"], [count])
    if episodes[left].sum() >= MIN_TRAIN:
        parts.update(calibration=np.append(parts["calibration"], moved), train=left)


def _check_disjoint(store: Store, splits: Splits, group_by: str | None) -> None:
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for split, names in splits.items():
        for name in names:
            for mark in _marks(store, name, group_by):
                first_split, first = seen.setdefault(mark, (split, name))
                if first_split != split and first == name:
                    raise InputError(f"episode {name} is in two splits, {first_split} and {split}")
                if first_split != split and mark[0] == PIECE_OF:
                    raise InputError(
                        f"episodes {first} ({first_split}) and {name} ({split}): {ONE_RECORDING}"
                    )
                if first_split != split:
                    raise InputError(
                        f"episodes {first} ({first_split}) and {name} ({split}) are the same {mark[0]}, "
                        "which must not be in two splits"
                    )
