"""The TI-pooling paper's training: Adadelta on batches of 128, in plain PyTorch around `PaperNet`."""

import time

import torch
import torch.nn.functional as F
from study import whole

BATCH, BRIEF_LEARNING_RATE, CHECKPOINT_SECONDS = 128, 5e-4, 60


def precision(args):
    return torch.autocast(torch.device(args.device).type, torch.bfloat16, enabled=args.bfloat16)


def trained(study, name, build, draw, steps, *, brief=False):
    """The network of `build()` after `steps` batches of `draw(step)`, going on from its checkpoint if it has one.

    A `brief` run takes Adam, as the authors' later code does, and lowers its learning rate to zero over the second
    half: in a few hundred steps Adadelta has barely begun.
    """
    torch.manual_seed(0)
    network, path = build().to(study.args.device), study.folder / f"{name}.pt"
    parameters, done, saved = network.parameters(), 0, time.monotonic()
    optimiser = torch.optim.Adam(parameters, fused=True) if brief else torch.optim.Adadelta(parameters)
    if path.exists():
        done, weights, state = torch.load(path, map_location="cpu")
        network.load_state_dict(weights)
        optimiser.load_state_dict(state)
    for step in range(done, steps):
        torch.manual_seed(step)
        optimiser.param_groups[0]["lr"] = (
            BRIEF_LEARNING_RATE * min(1, (step + 1) / 10, 2 * (1 - step / steps)) if brief else 1
        )
        images, labels = (part.to(study.args.device) for part in draw(step))
        with precision(study.args):
            loss = F.cross_entropy(network(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if step == steps - 1 or time.monotonic() - saved > CHECKPOINT_SECONDS:
            with whole(path) as partial:
                torch.save((step + 1, network.state_dict(), optimiser.state_dict()), partial)
            saved = time.monotonic()
    return network.eval()


@torch.no_grad()
def logits(args, network, images):
    with precision(args):
        return torch.cat([network(part.to(args.device)).float().cpu() for part in images.split(BATCH)])


def error_on_digits(args, network, test):
    images, labels = padded_digits(*test)
    return float((logits(args, network, images).argmax(1) != labels).float().mean())


def padded_digits(images, labels):
    return F.pad(torch.from_numpy(images)[:, None] / 255, (2, 2, 2, 2)), torch.from_numpy(labels).long()


def digits_error(study, name, build, training, test, epochs, *, brief=False):
    """The test error after so many epochs. Unless `brief`, a call for more epochs goes on from this one."""
    images, labels = padded_digits(*training)
    batches = -(-len(images) // BATCH)

    def draw(step):
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(step // batches))
        rows = order.split(BATCH)[step % batches]
        return images[rows], labels[rows]

    def measure():
        network = trained(study, name, build, draw, epochs * batches, brief=brief)
        return error_on_digits(study.args, network, test)

    return study.once(f"{name}, epoch {epochs}", measure)
