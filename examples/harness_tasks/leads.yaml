# An lm-evaluation-harness task: bits per byte on leads.jsonl, in the working folder.
task: leads
dataset_path: json
dataset_kwargs: {data_files: {test: leads.jsonl}}
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: text
metric_list: [{metric: bits_per_byte}]
