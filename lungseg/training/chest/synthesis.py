"""The recipe of a batch of synthetic CT and MR volumes with their `chest` labels."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from lungseg.networks.chest import VOXEL_MM
from lungseg.ops.intensity import mr_levels, normalise
from lungseg.training.chest.contrast import ct_signal, mr_signal
from lungseg.training.chest.disease import sicken
from lungseg.training.chest.draws import Draws, ramp
from lungseg.training.chest.examples import Examples, as_bytes
from lungseg.training.chest.pleura import fill_pleura
from lungseg.training.chest.pose import Pose, draw_pose, posed
from lungseg.training.chest.scanner import ct_image, field_of_view, mr_image
from lungseg.training.chest.sources import Maps, Source
from lungseg.training.chest.surroundings import surround

# The share of the volumes that are CT. A single MR slice is harder to read, so slices have more MR.
CT_SHARE, CT_SHARE_OF_SLICES = 0.64, 0.5


@torch.no_grad()
def synthesise(sources: Sequence[Source], shape: Sequence[int] = (80, 80, 96), for_slices: bool = False) -> Examples:
    """A volume of `shape` from each of two or more sources, on their device, from torch's random stream.

    `for_slices` leaves out the turns, sizes and scans that one slice could not be read in.
    """
    draws = Draws(len(sources), tuple(shape), VOXEL_MM, sources[0].maps.device)
    cts = min(round((CT_SHARE_OF_SLICES if for_slices else CT_SHARE) * draws.count), draws.count - 1)
    ct, mr = slice(cts), slice(cts, None)
    # Most scans are ordinary, and so is most of any scan: hard patients and hard scans are drawn apart.
    patient_odds, scan_odds = (0.15 + 0.95 * draws.chance(hard) for hard in (0.8, 0.65))
    patient_odds[mr] *= 0.55
    share = 0.6 if for_slices else 1
    patient, draws = replace(draws, odds=patient_odds * share), replace(draws, odds=scan_odds * share)
    pose = draw_pose(draws)
    if for_slices:
        pose = Pose(pose.roll * (pose.roll.abs() < 0.9), pose.upright.abs(), pose.scale.clamp(0.4, 1.25), pose.mirrored)
    bodies, in_slices, in_plane = posed(sources, pose, draws)
    sicken(bodies, fill_pleura(bodies, patient), patient)
    body, maps = surround(bodies, patient), bodies.maps

    centre_mm, half_mm = field_of_view(maps, draws)
    up, back, left = ((axis - centre) / half for axis, centre, half in zip(draws.axes_mm, centre_mm, half_mm))
    seen = (up.abs() <= 1) & (back.abs() <= 1) & (left.abs() <= 1) & in_slices & (in_plane | (draws.chance(0.6) > 0))

    of_ct, of_mr = draws.part(ct), draws.part(mr)
    ct_images = ct_image(ct_signal(Maps(*(part[ct] for part in maps)), body[ct], of_ct), of_ct)
    signal = mr_signal(Maps(*(part[mr] for part in maps)), body[mr], bodies.lesion[mr], bodies.effusion[mr], of_mr)
    mr_images = mr_image(signal, centre_mm[:, mr], half_mm[:, mr], of_mr)
    air, tissue = mr_levels(torch.where(seen[mr], mr_images, torch.nan)[:, ::3, ::3, ::3].flatten(1))
    air, tissue = air.nan_to_num(0, 0).view(-1, 1, 1, 1), tissue.nan_to_num(1).clamp(min=0.2).view(-1, 1, 1, 1)
    mr_images = normalise(mr_images, air * of_mr.uniform(), tissue * of_mr.log_uniform(0.8, 1.25))
    images = torch.cat([normalise(ct_images, 0, 1), mr_images])
    sign = torch.cat([torch.ones_like(of_ct.uniform()), -torch.ones_like(of_mr.uniform())])

    # Padding outside the reconstruction circle, and images that were masked to the body or to the lungs.
    is_ct = (sign + 1) / 2
    circle = ramp(draws.uniform(1, 1.3) - torch.hypot(back, left), 0.03).maximum(1 - is_ct * draws.sometimes(0.22))
    lungs_only, body_only = draws.sometimes(0.04) * is_ct, draws.sometimes(0.06)
    kept = bodies.lung.clamp_(max=1).maximum(1 - lungs_only).mul_(body.maximum(1 - body_only)).mul_(circle)
    padding = is_ct * lungs_only.maximum(body_only) * draws.sometimes(0.45)
    images = images.sub_(padding).mul_(kept).add_(padding)

    # MR shows neither lung nor free air, so there they are one.
    hidden_air = bodies.pneumothorax * (1 - is_ct)
    maps.right.addcmul_(hidden_air, 1 - maps.leftness)
    maps.left.addcmul_(hidden_air, maps.leftness)
    bodies.pneumothorax.sub_(hidden_air)
    sides = maps.right.lerp(maps.left, pose.mirrored), maps.left.lerp(maps.right, pose.mirrored)
    others = (share * (1 - lungs_only) for share in (maps.airway, bodies.effusion, bodies.pneumothorax))
    shares = torch.stack([*sides, *others], 1).mul_(circle[:, None])
    shares /= shares.sum(1, keepdim=True).clamp_(min=1)
    weights = bodies.emphasis.add_(1.5).mul_(seen).to(torch.uint8)
    return Examples(images, sign, seen, weights, as_bytes(shares), pose.scale.log().flatten(1))
