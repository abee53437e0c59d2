"""sbi's side of race_beside.py: MNLE on log times, with the covariate as one more condition."""

import sys
import time

import numpy as np
import torch
from sbi.inference import MNLE
from sbi.neural_nets import likelihood_nn

torch.set_num_threads(1)
torch.manual_seed(0)
data = {
    name: torch.as_tensor(each, dtype=torch.float32) for name, each in np.load(sys.argv[1]).items()
}
trials = data["trials"]
began = time.process_time()
trainer = MNLE(
    density_estimator=likelihood_nn("mnle", log_transform_x=True), show_progress_bars=False
)
trainer.append_simulations(torch.hstack([data["theta"], trials[:, 2:]]), trials[:, [1, 0]])
estimator = trainer.train(max_num_epochs=int(sys.argv[2])).eval()
seconds, values = time.process_time() - began, []
with torch.no_grad():
    for points, rows in zip(data["points"], data["x"], strict=True):
        sums = []
        for some in points.split(32):
            every = rows.repeat(len(some), 1)
            conditions = torch.hstack([some.repeat_interleave(len(rows), 0), every[:, 2:]])
            terms = estimator.log_prob(every[None, :, [1, 0]], conditions)
            sums.append(terms.reshape(len(some), -1).double().sum(1))
        values.append(torch.cat(sums).numpy())
np.savez("sbi.npz", values=values, seconds=seconds)
