"""The template's queues, table and bucket on moto, with Lambda's part played by hand.

Every AWS call is checked against the template's policy for the role that makes it.
"""

import json
import random
from contextlib import contextmanager
from fnmatch import fnmatch
from importlib.resources import files
from types import SimpleNamespace

import boto3
from cfnlint.decode import cfn_yaml

from shinpan.aws import aggregator, dispatcher
from shinpan.aws.package import prompts_version

TEMPLATE_FILE = files("shinpan.aws") / "template.yaml"
TEMPLATE = json.loads(json.dumps(cfn_yaml.load(str(TEMPLATE_FILE))))
RESOURCES = TEMPLATE["Resources"]
CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)

_ACTIONS = {
    "monitoring:PutMetricData": "cloudwatch:PutMetricData",
    **dict.fromkeys(
        ("s3:CreateMultipartUpload", "s3:UploadPart", "s3:CompleteMultipartUpload"), "s3:PutObject"
    ),
    "s3:HeadObject": "s3:GetObject",
    "s3:ListObjectsV2": "s3:ListBucket",
    "sqs:SendMessageBatch": "sqs:SendMessage",
}


def is_allowed(role, action, parameters):
    [policy] = RESOURCES[role]["Properties"]["Policies"]
    return any(
        _ACTIONS.get(action, action) in statement["Action"] and _covers(statement, action, parameters)
        for statement in policy["PolicyDocument"]["Statement"]
    )


def _covers(statement, action, parameters):
    if action.startswith("s3:") and "Key" in parameters:
        resources = (
            statement["Resource"] if isinstance(statement["Resource"], list) else [statement["Resource"]]
        )
        return any(fnmatch("${Bucket.Arn}/" + parameters["Key"], each["Fn::Sub"]) for each in resources)
    if leading := statement.get("Condition", {}).get("ForAllValues:StringLike"):
        batches = parameters.get("RequestItems", {}).values()
        keys = [key for batch in batches for key in batch["Keys"]] or [parameters["Item"]]
        return all(fnmatch(key["pk"]["S"], leading["dynamodb:LeadingKeys"][0]) for key in keys)
    return True


class Cloud:
    def __init__(self):
        self.role, self.denied, self.metrics = None, [], []
        self.sqs = boto3.client("sqs")
        self.outputs = self._deploy()
        self.queue, self.dead_letters = self.outputs["Queue"], self.outputs["DeadLetters"]
        self.token = boto3.client("secretsmanager").create_secret(Name="token", SecretString="can-write")[
            "ARN"
        ]
        self.role = "SubmitterRole"

    def _deploy(self):
        kept = ("Queue", "DeadLetters", "Table", "Bucket")
        outputs = {name: {"Value": {"Ref": name}} for name in kept}
        template = {
            "Resources": {name: RESOURCES[name] for name in kept},
            "Outputs": outputs | {"Package": {"Value": f"shinpan-{prompts_version()}-0.zip"}},
        }
        cloudformation = boto3.client("cloudformation")
        cloudformation.create_stack(StackName="shinpan", TemplateBody=json.dumps(template))
        [stack] = cloudformation.describe_stacks()["Stacks"]
        return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}

    def environment(self, github_url):
        """The aggregator's variables, with the values that CloudFormation would give them."""
        values = self.outputs | {
            "AWS::StackName": "shinpan",
            "GitHubApi": github_url,
            "GitHubToken": self.token,
        }
        variables = RESOURCES["Aggregator"]["Properties"]["Environment"]["Variables"]
        return {name: values[value["Ref"]] for name, value in variables.items()}

    def note(self, action, parameters):
        if self.role and not is_allowed(self.role, action, parameters):
            self.denied.append((self.role, action))
        if action.endswith(":PutMetricData"):
            self.metrics += [
                each | {"Namespace": parameters["Namespace"]} for each in parameters["MetricData"]
            ]

    @contextmanager
    def acting_as(self, role):
        before, self.role = self.role, role
        try:
            yield
        finally:
            self.role = before

    def receive(self, queue=None):
        """All visible messages, as the records of a Lambda event."""
        records, queue = [], queue or self.queue
        with self.acting_as(None):
            while messages := self.sqs.receive_message(
                QueueUrl=queue, MaxNumberOfMessages=10, MessageAttributeNames=["All"], AttributeNames=["All"]
            ).get("Messages"):
                records += map(_as_record, messages)
        return records

    def dispatch(self, change=lambda records: records):
        """Deliver until the queue is empty, in random order. `change` may repeat or spoil the records."""
        while records := change(self.receive()):
            random.Random(0).shuffle(records)
            failed = set()
            with self.acting_as("DispatcherRole"):
                for start in range(0, len(records), 10):
                    answer = dispatcher.handle({"Records": records[start : start + 10]}, CONTEXT)
                    failed |= {each["itemIdentifier"] for each in answer["batchItemFailures"]}
            self._settle(self.queue, records, failed)
        if dead := self.receive(self.dead_letters):
            with self.acting_as("AggregatorRole"):
                aggregator.handle({"Records": dead}, CONTEXT)
            self._settle(self.dead_letters, dead, ())

    def tick(self):
        with self.acting_as("AggregatorRole"):
            aggregator.handle(
                {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}, CONTEXT
            )

    def values(self, metric):
        return [each["Value"] for each in self.metrics if each["MetricName"] == metric]

    def _settle(self, queue, records, failed):
        with self.acting_as(None):
            for identity, handle in {each["messageId"]: each["receiptHandle"] for each in records}.items():
                if identity in failed:
                    self.sqs.change_message_visibility(
                        QueueUrl=queue, ReceiptHandle=handle, VisibilityTimeout=0
                    )
                else:
                    self.sqs.delete_message(QueueUrl=queue, ReceiptHandle=handle)


def _as_record(message):
    return {
        "messageId": message["MessageId"],
        "receiptHandle": message["ReceiptHandle"],
        "body": message["Body"],
        "attributes": message["Attributes"],
        "messageAttributes": {
            name: {"stringValue": each["StringValue"], "dataType": each["DataType"]}
            for name, each in message.get("MessageAttributes", {}).items()
        },
        "eventSource": "aws:sqs",
    }
