"""sbi's side of estimators_default.py: default NPE. Prints CPU seconds and the log density."""

import sys
import time

import numpy as np
import torch
from sbi.inference import NPE

model, file, seed = sys.argv[1:]
torch.set_num_threads(1)
torch.manual_seed(int(seed))
data = {
    name: torch.as_tensor(values, dtype=torch.float32) for name, values in np.load(file).items()
}
began = time.process_time()
inference = NPE(density_estimator=model, show_progress_bars=False)
flow = inference.append_simulations(data["theta"], data["x"]).train()
seconds = time.process_time() - began
with torch.no_grad():
    log_density = flow.eval().log_prob(data["test_theta"][None], data["test_x"]).mean()
print(f"\n{seconds} {log_density.item()}")
