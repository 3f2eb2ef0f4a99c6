AWSTemplateFormatVersion: "2010-09-09"
Description: A shared shinpan gate that judges with Bedrock and sets GitHub commit statuses.

Parameters:
  PackageBucket:
    Type: String
    Description: The S3 bucket, in this region, that holds the Lambda package.
  Package:
    Type: String
    Default: shinpan-package.zip
    Description: The package's key in that bucket.
  GitHubSubjects:
    Type: CommaDelimitedList
    AllowedPattern: "repo:[^*/:]+/.+"
    Description: The workflows that may submit, as OIDC subjects such as repo:OWNER/* and repo:OWNER@OWNER_ID/*.
  GitHubOidcProvider:
    Type: String
    Default: ""
    Description: The ARN of this account's OIDC provider for GitHub Actions. Left empty, one is created.
  GitHubApi:
    Type: String
    Default: https://api.github.com
  Models:
    Type: CommaDelimitedList
    Description: The ARNs of the Bedrock models and inference profiles that may judge.
  Dispatchers:
    Type: Number
    Default: 5
    MinValue: 2
    MaxValue: 1000
    Description: The most dispatchers at once. Each has up to ten calls in flight.
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarms.

Conditions:
  NeedsOidcProvider: !Equals [!Ref GitHubOidcProvider, ""]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MaximumMessageSize: 1048576
      VisibilityTimeout: 1000 # longer than the dispatcher may run
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 5

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600
      VisibilityTimeout: 1000

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, Prefix: runs/, ExpirationInDays: 7}
          - {Status: Enabled, Prefix: outcomes/, ExpirationInDays: 7}
          - {Status: Enabled, Prefix: dead-letters/, ExpirationInDays: 30}

  GitHubToken:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: A GitHub token that may write commit statuses, as plain text.

  OidcProvider:
    Type: AWS::IAM::OIDCProvider
    Condition: NeedsOidcProvider
    Properties:
      Url: https://token.actions.githubusercontent.com
      ClientIdList: [sts.amazonaws.com]

  SubmitterRole:
    Type: AWS::IAM::Role
    Properties:
      MaxSessionDuration: 21600
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRoleWithWebIdentity
            Principal:
              Federated: !If [NeedsOidcProvider, !Ref OidcProvider, !Ref GitHubOidcProvider]
            Condition:
              StringEquals: {"token.actions.githubusercontent.com:aud": sts.amazonaws.com}
              StringLike: {"token.actions.githubusercontent.com:sub": !Ref GitHubSubjects}
      Policies:
        - PolicyName: submit
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["cloudformation:DescribeStacks"], Resource: !Ref AWS::StackId}
              - {Effect: Allow, Action: ["sqs:SendMessage"], Resource: !GetAtt Queue.Arn}
              - {Effect: Allow, Action: ["s3:PutObject"], Resource: !Sub "${Bucket.Arn}/runs/*"}
              - Effect: Allow
                Action: ["s3:GetObject"]
                Resource: [!Sub "${Bucket.Arn}/outcomes/*", !Sub "${Bucket.Arn}/results/*"]
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem"]
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: ["dynamodb:PutItem"]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": [open]}

  DispatcherRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: dispatch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ["bedrock:InvokeModel"], Resource: !Ref Models}
              # Converse is checked against the account's default project, as well as against the model.
              - Effect: Allow
                Action: ["bedrock:InvokeModel"]
                Resource: !Sub "arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:project/default"
              - Effect: Allow
                Action:
                  - sqs:ReceiveMessage
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ChangeMessageVisibility
                Resource: !GetAtt Queue.Arn
              - Effect: Allow
                Action: ["s3:GetObject"]
                Resource: [!Sub "${Bucket.Arn}/runs/*/requests/*", !Sub "${Bucket.Arn}/outcomes/*"]
              - {Effect: Allow, Action: ["s3:PutObject"], Resource: !Sub "${Bucket.Arn}/outcomes/*"}
              - Effect: Allow
                Action: ["dynamodb:BatchGetItem", "dynamodb:PutItem"]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["run#*"]}
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt DispatcherLog.Arn

  AggregatorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: aggregate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt DeadLetters.Arn
              - {Effect: Allow, Action: ["sqs:SendMessage"], Resource: !GetAtt Queue.Arn} # for controls
              - {Effect: Allow, Action: ["s3:ListBucket"], Resource: !GetAtt Bucket.Arn}
              - Effect: Allow
                Action: ["s3:GetObject"]
                Resource: [!Sub "${Bucket.Arn}/runs/*", !Sub "${Bucket.Arn}/outcomes/*"]
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource:
                  - !Sub "${Bucket.Arn}/results/*"
                  - !Sub "${Bucket.Arn}/dead-letters/*"
                  - !Sub "${Bucket.Arn}/runs/*/requests/*"
              - Effect: Allow
                Action:
                  - dynamodb:Query
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                Resource: !GetAtt Table.Arn
              - {Effect: Allow, Action: ["secretsmanager:GetSecretValue"], Resource: !Ref GitHubToken}
              - Effect: Allow
                Action: ["cloudwatch:PutMetricData"]
                Resource: "*" # this action has no resources; the namespace narrows it
                Condition:
                  StringEquals: {"cloudwatch:namespace": shinpan}
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt AggregatorLog.Arn

  DispatcherLog:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 30}

  AggregatorLog:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 30}

  Dispatcher:
    Type: AWS::Lambda::Function
    Properties:
      Handler: shinpan.aws.dispatcher.handle
      Runtime: python3.13
      Code: {S3Bucket: !Ref PackageBucket, S3Key: !Ref Package}
      Role: !GetAtt DispatcherRole.Arn
      MemorySize: 512
      Timeout: 900
      LoggingConfig: {LogGroup: !Ref DispatcherLog}
      Environment:
        Variables:
          SHINPAN_STACK: !Ref AWS::StackName
          SHINPAN_QUEUE: !Ref Queue
          SHINPAN_BUCKET: !Ref Bucket
          SHINPAN_TABLE: !Ref Table

  Aggregator:
    Type: AWS::Lambda::Function
    Properties:
      Handler: shinpan.aws.aggregator.handle
      Runtime: python3.13
      Code: {S3Bucket: !Ref PackageBucket, S3Key: !Ref Package}
      Role: !GetAtt AggregatorRole.Arn
      MemorySize: 3008
      EphemeralStorage: {Size: 2048}
      Timeout: 900
      LoggingConfig: {LogGroup: !Ref AggregatorLog}
      Environment:
        Variables:
          SHINPAN_STACK: !Ref AWS::StackName
          SHINPAN_QUEUE: !Ref Queue
          SHINPAN_BUCKET: !Ref Bucket
          SHINPAN_TABLE: !Ref Table
          SHINPAN_GITHUB_API: !Ref GitHubApi
          SHINPAN_GITHUB_TOKEN: !Ref GitHubToken

  RequestsToDispatcher:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt Queue.Arn
      FunctionName: !Ref Dispatcher
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: !Ref Dispatchers}

  DeadLettersToAggregator:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      EventSourceArn: !GetAtt DeadLetters.Arn
      FunctionName: !Ref Aggregator
      BatchSize: 1

  EveryMinute:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets: [{Id: aggregator, Arn: !GetAtt Aggregator.Arn}]

  EveryMinutePermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Aggregator
      Principal: events.amazonaws.com
      SourceArn: !GetAtt EveryMinute.Arn

  Alarms:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: {TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlarmEmail}

  ConsistencyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A judge's position consistency is under 0.6, or its suite's or task's own limit.
      Namespace: shinpan
      MetricName: ConsistencyHeadroom
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Minimum
      ComparisonOperator: LessThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  FairnessAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A judge's preference fairness is past 0.3 either way, or its suite's or task's own limit.
      Namespace: shinpan
      MetricName: FairnessHeadroom
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Minimum
      ComparisonOperator: LessThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A request could not be dispatched. Its message is under dead-letters/ in the bucket.
      Namespace: shinpan
      MetricName: DeadLetters
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  AggregatorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A run could not be ended, or its status could not be set. The aggregator's log says why.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Aggregator}]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

Outputs:
  SubmitterRole: {Value: !GetAtt SubmitterRole.Arn}
  GitHubToken: {Value: !Ref GitHubToken}
  Alarms: {Value: !Ref Alarms}
  Queue: {Value: !Ref Queue}
  Bucket: {Value: !Ref Bucket}
  Table: {Value: !Ref Table}
  Package: {Value: !Ref Package}
