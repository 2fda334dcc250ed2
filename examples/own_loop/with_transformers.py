"""A tiny BERT, made from a config, under the Trainer of Hugging Face Transformers on two workers."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

import shoal
from shoal.transformers import ReportCallback

tokens = torch.randint(10, (512, 6), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": each, "labels": int(each[0] < 5)} for each in tokens]


def train_func():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    arguments = TrainingArguments(
        "transformers-output",
        num_train_epochs=4,
        learning_rate=0.01,
        per_device_train_batch_size=16,
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    model = BertForSequenceClassification(BertConfig(vocab_size=10, **sizes))
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[ReportCallback()])
    trainer.train(resume_from_checkpoint=ReportCallback.last_checkpoint())


result = shoal.TorchTrainer(train_func, scaling_config={"num_workers": 2}).fit()
print(result.metrics)
