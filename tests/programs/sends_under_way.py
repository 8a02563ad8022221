"""Two pipeline stages. The first sleeps in each forward pass, while its last send is under way."""

import time

import torch
import torch.distributed as dist


class Stage(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.08 if dist.get_rank() == 0 else 0)
        return super().forward(x)


dist.init_process_group("gloo")
stage = Stage(8, 8)
optimizer = torch.optim.SGD(stage.parameters(), lr=0.01)
for _ in range(7):
    sends = []
    for x in torch.ones(2, 8):
        if dist.get_rank() == 0:
            sends.append(dist.isend(stage(x).detach(), 1))
        else:
            dist.recv(x, 0)
            stage(x).sum().backward()
    for send in sends:
        send.wait()
    optimizer.step()
dist.destroy_process_group()
