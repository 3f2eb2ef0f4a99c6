"""The serverless gate: SQS carries requests to one Lambda function, and another ends each run."""
