"""sbi's side of structured_beside.py: NPE with its default flow, and a CNN for the data.

A series gets `CausalCNNEmbedding`, and an image `CNNEmbedding`.
"""

import sys
import time

import numpy as np
import torch
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.neural_nets.embedding_nets import CausalCNNEmbedding, CNNEmbedding

torch.set_num_threads(1)
torch.manual_seed(0)
data = {
    name: torch.as_tensor(each, dtype=torch.float32) for name, each in np.load(sys.argv[1]).items()
}
shape = tuple(data["x"].shape[1:])
began = time.process_time()
if len(shape) == 1:
    embedding = CausalCNNEmbedding(shape, pool_kernel_size=10)
else:
    embedding = CNNEmbedding(shape)
builder = posterior_nn("maf", embedding_net=embedding, z_score_x="structured")
trainer = NPE(density_estimator=builder, show_progress_bars=False)
own_rule, ended = trainer._converged, "converged"


def converged(patience):
    """It has no time limit. With no patience left, its own rule restores its best weights."""
    global ended
    if time.process_time() - began < float(sys.argv[2]):
        return own_rule(patience)
    ended = "time"
    return own_rule(0)


trainer._converged = converged
flow = trainer.append_simulations(data["theta"], data["x"]).train().eval()
seconds = time.process_time() - began
with torch.no_grad():
    log_density = flow.log_prob(data["test_theta"][None], data["test_x"]).mean()
print(f"\n{seconds} {log_density.item()} {ended}")
