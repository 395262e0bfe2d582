"""One step of diffusion training from stored tensors. No picture is decoded, and no encoder is loaded."""

import torch
from diffusers import DDPMScheduler, UNet2DConditionModel

from prep_ops.torch import dataloaders

train, _ = dataloaders("t2i", batch_size=2, signals=["latent", "t5"], images=False)

# A tiny untrained UNet stands in for yours.
unet = UNet2DConditionModel(
    block_out_channels=(32, 64),
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
    up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    cross_attention_dim=512,
)
scheduler, optimizer = DDPMScheduler(), torch.optim.AdamW(unet.parameters())

batch = next(iter(train))
latent, text = batch["latent"], batch["t5"]
sample = latent["mean"] + latent["std"] * torch.randn_like(latent["std"])
clean = (sample - latent["shift"]) * latent["scale"]

noise, steps = torch.randn_like(clean), torch.randint(1000, (len(clean),))
noisy = scheduler.add_noise(clean, noise, steps)
predicted = unet(noisy, steps, text["states"], encoder_attention_mask=text["mask"]).sample
loss = torch.nn.functional.mse_loss(predicted, noise)
loss.backward()
optimizer.step()
print(f"latents {tuple(clean.shape)}, loss {loss.item():.3f}")
