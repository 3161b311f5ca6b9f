"""run_lite.py MODEL.ptl INPUTS.pt OUTPUTS.pt: runs a file with torch alone, of any version from 2.1."""

import sys

import torch

model, inputs, outputs = sys.argv[1:]
torch.set_num_threads(1)
torch.backends.quantized.engine = "qnnpack"
module = torch._C._load_for_lite_interpreter(model, None)
with torch.no_grad():
    torch.save([module.forward(call) for call in torch.load(inputs)], outputs)
assert "jitquant" not in sys.modules
