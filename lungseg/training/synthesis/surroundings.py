"""Air that is not lung, which chest CTs with raised arms hardly show: bowel gas, and beside arms, neck and head."""

import torch

from lungseg.training.synthesis.draws import Draws
from lungseg.training.synthesis.pose import Posed
from lungseg.training.synthesis.sources import Anatomy

FAT, MUSCLE, BONE = 0.9, 1.05, 1.6


def surround(posed: Posed, draws: Draws) -> Anatomy:
    anatomy, rough = posed.anatomy, draws.field(30)
    under_lung = anatomy.belly * (anatomy.pleura.roll(6, 1) + 0.05)
    gas = draws.blob(under_lung, draws.uniform(10, 50) * draws.chance(0.5), rough * 0.15)
    loops = (rough - draws.uniform(0.6, 3.0)).mul_(6).clamp_(0, 1)
    fill = anatomy.fill * (1 - gas.maximum(loops) * anatomy.belly * draws.uniform(0.85, 1.3).clamp(max=1))

    # Sloping shoulders, a neck and a head take the place of what lies above the lungs.
    height, back, side = posed.from_apex_mm
    around = ((back + draws.uniform(0, 30)).mul_(0.85) ** 2 + side**2).sqrt_()
    neck_mm = draws.uniform(38, 62) - around
    crown = (height - draws.uniform(160, 210)).mul_(0.75)
    head_mm = draws.uniform(65, 85) - (crown**2 + around**2).sqrt_()
    shoulders_mm = draws.uniform(35, 75) + neck_mm.clamp(max=0) * draws.uniform(0.1, 0.35) - height
    depth_mm = shoulders_mm.maximum(neck_mm.minimum(-crown)).maximum(head_mm).add_(rough, alpha=2)
    carved = draws.chance(0.7)
    above = (height - draws.uniform(10, 40)).div_(6).clamp_(0, 1) * carved
    inside = (depth_mm / 2).clamp_(0, 1)
    body = anatomy.body * inside.maximum(1 - carved).maximum(height < -10).maximum(anatomy.pleura)
    sinuses = (rough - draws.uniform(0.7, 2.5)).mul_(5).clamp_(0, 1) * ((depth_mm > 12) & (back < 0))
    skull = (head_mm > 4) & (head_mm < 11) & (crown > -20)
    tissue = torch.where(skull, BONE, torch.where((depth_mm < draws.uniform(3, 12)) | (rough < -1), FAT, MUSCLE))
    fill = (fill * (body - anatomy.body + 1)).lerp_(inside * (1 - sinuses), above)
    solid, body = anatomy.solid.lerp(tissue, above), body.lerp_(inside, above)

    # An arm is a disc in an axial slice, and a bar in a coronal one.
    rows, columns = draws.axes_mm
    across = columns.abs() - draws.uniform(150, 215) - rows * draws.uniform(-0.1, 0.25) * (posed.plane == 1)
    depth_mm = draws.uniform(28, 55) - (across**2 + (rows - draws.uniform(-30, 50)) ** 2 * (posed.plane == 0)).sqrt_()
    arms = (depth_mm / 2).clamp_(0, 1) * (1 - body) * (draws.chance(0.35) * (posed.plane < 2)) * (height < 10)
    tissue = torch.where(depth_mm > 32, 1.4, torch.where(depth_mm < draws.uniform(3, 18), FAT, MUSCLE))
    return anatomy._replace(fill=fill.maximum(arms), solid=solid.lerp_(tissue, arms), body=body.maximum(arms))
