"""sbi's rank calibration of its spline flow: 1,000 cases of 1,000 draws. calibration.py runs it.

A short training is enough, since only the check is timed.
"""

import sys
import time
from pathlib import Path

import numpy as np
import sbi
import torch
from sbi.diagnostics import run_sbc
from sbi.inference import NPE
from sbi.utils import BoxUniform

torch.set_num_threads(1)
torch.manual_seed(0)
pairs = np.load(f"{sys.argv[1]}/pairs.npz")
theta, x = (torch.as_tensor(pairs[name], dtype=torch.float32) for name in ("theta", "x"))
prior = BoxUniform(-torch.ones(2), torch.ones(2))
trainer = NPE(prior, "nsf", show_progress_bars=False).append_simulations(theta[1000:], x[1000:])
trainer.train(max_num_epochs=10)
posterior = trainer.build_posterior()

start = time.process_time()
run_sbc(theta[:1000], x[:1000], posterior, num_posterior_samples=1000, show_progress_bar=False)
peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(f"\nsbi {sbi.__version__}: {time.process_time() - start:.1f} s, {int(peak) / 1e6:.2f} GB")
