"""Splits by whole trajectory, shared by every DataModule."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from vtwm.episodes.names import key, label
from vtwm.episodes.schema import ROLES, role_of
from vtwm.episodes.store import Store
from vtwm.errors import InputError

Value = str | int | float
Splits = dict[str, list[str]]
"""Episode names for `train`, `valid`, `calibration` and each split whose name begins with `test`."""


@dataclass
class SplitConfig:
    """How to make the splits that a store lacks. Splits that it has are kept.

    Args:
        valid: Share of the training pool to set aside for validation.
        calibration: Likewise, for calibration.
        test: Likewise, for testing.
        seed: Seed of the draw. It is apart from the training seed, so that seeds share a split.
        group_by: An episode tag, such as `object` or `day`, whose episodes stay in one split.
        hold_out: Tag values, as in `{box: [tall]}`. Their episodes leave train, valid and
            calibration, and become `test_held_out`.
    """

    valid: float = 0.1
    calibration: float = 0.15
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
        splits |= _carve(store, splits["train"], {role: getattr(config, role) for role in missing}, config)
    if not splits["train"]:
        raise InputError(f"{store.root} has no episodes left for training")
    _check_disjoint(store, splits, config.group_by)
    return {split: splits[split] for role in ROLES for split in splits if split.startswith(role)}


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


def _carve(store: Store, pool: list[str], shares: dict[str, float], config: SplitConfig) -> Splits:
    """Divide `pool` into train and `shares`, keeping together a tag's episodes, or else copies."""
    if not (all(share > 0 for share in shares.values()) and sum(shares.values()) < 1):
        raise InputError(f"the split shares {shares} must be positive and add up to less than 1")
    groups: dict[str, list[str]] = {}
    for name in pool:
        group = _tag(store, name, config.group_by) if config.group_by else store.entries[name].fingerprint
        groups.setdefault(group, []).append(name)
    sizes = {role: max(1, round(share * len(groups))) for role, share in shares.items()}
    if sum(sizes.values()) >= len(groups):
        raise InputError(
            f"{store.root} has {len(groups)} distinct {config.group_by or 'episode'}s to divide among "
            f"train, {', '.join(shares)}; at least {sum(sizes.values()) + 1} are needed"
        )
    members = list(groups.values())
    parts = np.split(
        np.random.default_rng(config.seed).permutation(len(members)), np.cumsum([*sizes.values()])
    )
    return {
        role: [name for group in sorted(part) for name in members[group]]
        for role, part in zip([*sizes, "train"], parts, strict=True)
    }


def _check_disjoint(store: Store, splits: Splits, group_by: str | None) -> None:
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for split, names in splits.items():
        for name in names:
            marks = [("recording", store.entries[name].fingerprint)]
            if group_by:
                marks.append((group_by, _tag(store, name, group_by)))
            for mark in marks:
                first_split, first = seen.setdefault(mark, (split, name))
                if first_split != split and first == name:
                    raise InputError(f"episode {name} is in two splits, {first_split} and {split}")
                if first_split != split:
                    raise InputError(
                        f"episodes {first} ({first_split}) and {name} ({split}) are the same {mark[0]}, "
                        "which must not be in two splits"
                    )
