module: {name: "my_method.py:MyModule", optimizer: {lr: 1e-2}}
data: {name: "my_method.py:Squares", batch_size: 4, val_samples: 3, test_samples: 7, workers: 0}
trainer: {max_steps: 6, accelerator: cpu, threads: 1}
metrics: {lpips: null}
logging: {wandb: disabled, every: 2, progress_bar: false}
