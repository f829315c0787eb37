version: 1
workspace: workspace
policy: policy.yaml
