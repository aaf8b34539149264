AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: tickseal, a durable workflow engine whose workflows are sealed programs.

Parameters:
  UseWakeQueue:
    Description: With "true", work starts within seconds. With "false", it waits for the 15-minute rule.
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
  TickConcurrency:
    Description: The most ticks that the wake queue runs at once. Keep it below the account's Lambda quota.
    Type: Number
    MinValue: 2
    MaxValue: 1000
    Default: 8
  AlarmTopic:
    Description: The ARN of an SNS topic that the alarms notify. Leave it empty for none.
    Type: String
    AllowedPattern: "(arn:[a-z-]+:sns:.+)?"
    Default: ""
  HookSecrets:
    Description: The secrets that hooks may use, as TENANT/REFERENCE with * for any text.
    Type: String
    AllowedPattern: "[A-Za-z0-9_.*/-]+"
    Default: "*/webhook"

Conditions:
  QueueIsOn: !Equals [!Ref UseWakeQueue, "true"]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopic, ""]]

Globals:
  Function:
    CodeUri: functions/
    Handler: app.handler
    Runtime: python3.13
    Architectures: [x86_64]
    Layers: [!Ref Layer]
    MemorySize: 1769  # one whole CPU
    Timeout: 29  # API Gateway waits for 30 s
    Environment:
      Variables:
        TICKSEAL_STORE: !Sub dynamodb://${Table}?bucket=${Bucket}

Resources:
  # The data outlives the stack. docs/stores.md describes the keys and indexes.
  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      AttributeDefinitions:
        - {AttributeName: p, AttributeType: S}
        - {AttributeName: s, AttributeType: S}
        - {AttributeName: due_at, AttributeType: "N"}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: recheck_shard, AttributeType: "N"}
        - {AttributeName: list_shard, AttributeType: S}
        - {AttributeName: list_order, AttributeType: S}
      KeySchema:
        - {AttributeName: p, KeyType: HASH}
        - {AttributeName: s, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: due_shard, KeyType: HASH}
            - {AttributeName: due_at, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [workflow]}
        - IndexName: recheck
          KeySchema:
            - {AttributeName: recheck_shard, KeyType: HASH}
            - {AttributeName: due_at, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [workflow]}
        - IndexName: list
          KeySchema:
            - {AttributeName: list_shard, KeyType: HASH}
            - {AttributeName: list_order, KeyType: RANGE}
          Projection: {ProjectionType: ALL}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # An overwritten or deleted object can be restored for as long as the table can.
      VersioningConfiguration:
        Status: Enabled
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: 35}
            ExpiredObjectDeleteMarker: true
          - Status: Enabled
            Prefix: transfers/
            ExpirationInDays: 1
            NoncurrentVersionExpiration: {NoncurrentDays: 1}

  BucketParameter:
    Type: AWS::SSM::Parameter
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Name: !Sub /tickseal/${Table}/bucket
      Description: The bucket of this table, so that dynamodb://TABLE is a complete location.
      Type: String
      Value: !Ref Bucket

  # Wake-ups are only for promptness. With UseWakeQueue off, nothing sends to or polls these queues.
  WakeQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 960  # just over a tick's timeout
      MessageRetentionPeriod: 86400
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt WakeDeadLetterQueue.Arn
        maxReceiveCount: 3

  WakeDeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # tickseal and its libraries. functions/Makefile builds this and each function.
  Layer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties:
      ContentUri: functions/
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete

  # Callers need execute-api:Invoke, which can be narrowed to one tenant's paths. The functions believe
  # the caller's name in an event, so whoever may invoke one directly can act as anybody.
  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      Auth: {EnableIamAuthorizer: true, DefaultAuthorizer: AWS_IAM}

  CommonPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every function needs to verify a version and to keep large values.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadVersions
            Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:Query]
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike:
                dynamodb:LeadingKeys: ["*#doc#version"]
          - Sid: ReadLargeVersions  # any document over 64 KB goes to the bucket, under its kind
            Effect: Allow
            Action: [s3:GetObject]
            Resource: !Sub ${Bucket.Arn}/*/documents/version/*
          - Sid: ReadPublicKeys
            Effect: Allow
            Action: [ssm:GetParameter]
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/*
          - Sid: KeepBlobs
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*/blobs/*
          - Sid: TellMissingFromForbidden
            Effect: Allow
            Action: [s3:ListBucket]
            Resource: !GetAtt Bucket.Arn

  PublishFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Checks and seals programs, and keeps drafts, layouts and secrets.
      Role: !GetAtt PublishRole.Arn
      LoggingConfig: {LogGroup: !Ref PublishLog}
      Environment:
        Variables:
          TICKSEAL_TICK_SECONDS: "900"  # TickFunction's Timeout, so that no longer step is published
          TICKSEAL_WAKE_QUEUE: !If [QueueIsOn, !Ref WakeQueue, ""]
      Events:
        Workflows:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/workflows"}
        Workflow:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/workflows/{proxy+}"}
        Secrets:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/secrets"}
        Deployment:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/deployment/{proxy+}"}
        PublisherKey:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/keys/publisher"}

  PublishLog:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  PublishRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: publish
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ReadDefinitions
                Effect: Allow
                Action: [dynamodb:GetItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#contract", "*#doc#draft", "*#doc#layout"]
              - Sid: WriteDefinitions
                Effect: Allow
                Action: [dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#version", "*#doc#contract", "*#doc#draft", "*#doc#layout"]
              - Sid: KeepLargeDocuments
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/*/documents/version/*
                  - !Sub ${Bucket.Arn}/*/documents/contract/*
                  - !Sub ${Bucket.Arn}/*/documents/draft/*
                  - !Sub ${Bucket.Arn}/*/documents/layout/*
                  - !Sub ${Bucket.Arn}/*/documents/disabled/*
                  - !Sub ${Bucket.Arn}/*/documents/schedule/*
              - Sid: DisableAndEnable
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#disabled"]
              - Sid: FollowSchedules
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#schedule"]
              - Sid: SendWakeUps
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Sid: ListRuns
                Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${Table.Arn}/index/list
              - Sid: ReadPins
                Effect: Allow
                Action: [dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*"]
              - Sid: ReadHeadsAndSetAsideUnreadableRuns
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#head#*"]
              - Sid: CarryLargeRequestsAndReplies
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/transfers/*
              - Sid: SetSecrets
                Effect: Allow
                Action: [ssm:PutParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/secrets/*
              - Sid: ReadOwnKey
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/publisher
              - Sid: MakeOwnKey
                Effect: Allow
                Action: [ssm:PutParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/publisher
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/publisher/*
              - Sid: WriteOwnLog
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt PublishLog.Arn

  TickFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Advances the runs that are due.
      Role: !GetAtt TickRole.Arn
      LoggingConfig: {LogGroup: !Ref TickLog}
      Timeout: 900  # if you change it, change PublishFunction's TICKSEAL_TICK_SECONDS too
      # Lambda would stop a run after 16 wake-ups. Our own bound: no progress, no immediate wake-up.
      RecursiveLoop: Allow
      Environment:
        Variables:
          TICKSEAL_GATEWAY: !Ref ApprovalOutbox
          TICKSEAL_WAKE_QUEUE: !If [QueueIsOn, !Ref WakeQueue, ""]
      Events:
        # The only schedule. It alone is enough to finish every run.
        Watchdog:
          Type: Schedule
          Properties: {Schedule: rate(15 minutes)}
        Wake:
          Type: SQS
          Properties:
            Queue: !GetAtt WakeQueue.Arn
            Enabled: !If [QueueIsOn, true, false]
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref TickConcurrency}

  TickLog:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  TickRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: tick
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: FindDueRuns
                Effect: Allow
                Action: [dynamodb:Query]
                Resource:
                  - !Sub ${Table.Arn}/index/due
                  - !Sub ${Table.Arn}/index/recheck
              - Sid: ReadAndAppendToLogs
                Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*"]
              - Sid: StartRuns  # one transaction puts both items, so one statement covers both
                Effect: Allow
                Action: [dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*", "*#head#*"]
              - Sid: ReadAndParkHeads
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#head#*"]
              - Sid: ProveParks
                Effect: Allow
                Action: [dynamodb:ConditionCheckItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*"]
              - Sid: SeeWhatIsDisabled
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#disabled"]
              - Sid: ListRuns  # to rebuild a damaged record of a concurrency key's holders
                Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${Table.Arn}/index/list
              - Sid: ServeSchedulesAndConcurrencyKeys
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#schedule", "*#doc#holders", "*#doc#queue"]
              - Sid: ShareThrottles
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["_#doc#throttle"]
              - Sid: ReadLargeDocuments
                Effect: Allow
                Action: [s3:GetObject]
                Resource: !Sub ${Bucket.Arn}/*/documents/disabled/*
              - Sid: KeepLargeDocuments
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/_/documents/throttle/*
                  - !Sub ${Bucket.Arn}/*/documents/schedule/*
                  - !Sub ${Bucket.Arn}/*/documents/holders/*
                  - !Sub ${Bucket.Arn}/*/documents/queue/*
              - Sid: SendAndTakeWakeUps
                Effect: Allow
                Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt WakeQueue.Arn
              - Sid: ReadSecrets
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/secrets/*
              - Sid: TellTheGateway
                Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !Ref ApprovalOutbox
              - Sid: ReadOwnKey
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/engine
              - Sid: MakeOwnKey
                Effect: Allow
                Action: [ssm:PutParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/engine
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/engine/*
              - Sid: WriteOwnLog
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt TickLog.Arn

  ApprovalFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Posts approval requests to chat, lists them and signs votes.
      Role: !GetAtt ApprovalRole.Arn
      LoggingConfig: {LogGroup: !Ref ApprovalLog}
      Environment:
        Variables:
          TICKSEAL_WAKE_QUEUE: !If [QueueIsOn, !Ref WakeQueue, ""]
      Events:
        Approvals:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/approvals"}
        Approval:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/approvals/{proxy+}"}
        GatewayKey:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/keys/gateway"}
        ChatCredentials:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/chat-credentials"}
        Callbacks:
          Type: HttpApi
          Properties:
            ApiId: !Ref Api
            Method: ANY
            Path: "/callbacks/{tool}"
            Auth: {Authorizer: NONE}  # the function checks the sender's signature
            RouteSettings: {ThrottlingRateLimit: 20, ThrottlingBurstLimit: 50}

  # The tick's only way in. By this name the function takes a run's messages, and never a vote.
  ApprovalOutbox:
    Type: AWS::Lambda::Alias
    Properties:
      Name: outbox
      FunctionName: !Ref ApprovalFunction
      FunctionVersion: $LATEST

  ApprovalLog:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  ApprovalRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: approval
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ReadAndAppendToLogs
                Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*"]
              - Sid: ReadAndParkHeads
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#head#*"]
              - Sid: ListRuns  # to rebuild a damaged list of requests
                Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${Table.Arn}/index/list
              - Sid: KeepRequests
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#request"]
              - Sid: KeepHandles
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["_#doc#handle"]
              - Sid: KeepLargeDocuments
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/*/documents/request/*
                  - !Sub ${Bucket.Arn}/*/documents/handle/*
              - Sid: KeepChatCredentials
                Effect: Allow
                Action: [ssm:GetParameter, ssm:PutParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/chat/*
              - Sid: SendWakeUps
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Sid: CarryLargeRequestsAndReplies
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/transfers/*
              - Sid: ReadOwnKey
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/gateway
              - Sid: MakeOwnKey
                Effect: Allow
                Action: [ssm:PutParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/gateway
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/gateway/*
              - Sid: WriteOwnLog
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ApprovalLog.Arn

  RunsFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Description: Starts runs, reads them and tells them things.
      Role: !GetAtt RunsRole.Arn
      LoggingConfig: {LogGroup: !Ref RunsLog}
      Environment:
        Variables:
          TICKSEAL_WAKE_QUEUE: !If [QueueIsOn, !Ref WakeQueue, ""]
      Events:
        Runs:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/runs"}
        Run:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/runs/{proxy+}"}
        Bulk:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/bulk/{proxy+}"}
        DeadLetters:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/dead-letters"}
        Keys:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/keys"}
        OperatorKey:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/keys/operator"}
        OpenApi:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/openapi.json"}
        Transfers:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/tenants/{tenant}/transfers"}
        Hooks:
          Type: HttpApi
          Properties:
            ApiId: !Ref Api
            Method: ANY
            Path: "/hooks/{name}"
            Auth: {Authorizer: NONE}  # the function checks the sender's signature
            RouteSettings: {ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100}

  RunsLog:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  RunsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: runs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ListRuns
                Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${Table.Arn}/index/list
              - Sid: ReadAndAppendToLogs
                Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*"]
              - Sid: StartRuns  # one transaction puts both items, so one statement covers both
                Effect: Allow
                Action: [dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#log#*", "*#head#*"]
              - Sid: ReadAndParkHeads
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#head#*"]
              - Sid: SeeWhatIsDisabled
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#disabled"]
              - Sid: SendWakeUps
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt WakeQueue.Arn
              - Sid: CarryLargeRequestsAndReplies
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/transfers/*
              - Sid: QueueForConcurrencyKeys
                Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#queue"]
              - Sid: BindHookEventsToRuns
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["*#doc#hook"]
              - Sid: ReadLargeDocuments
                Effect: Allow
                Action: [s3:GetObject]
                Resource: !Sub ${Bucket.Arn}/*/documents/disabled/*
              - Sid: KeepLargeDocuments
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/*/documents/queue/*
                  - !Sub ${Bucket.Arn}/*/documents/hook/*
              - Sid: ReadHookSecrets
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/secrets/${HookSecrets}
              - Sid: ListPublicKeys
                Effect: Allow
                Action: [ssm:GetParametersByPath]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/*
              - Sid: ReadOwnKey
                Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/operator
              - Sid: MakeOwnKey
                Effect: Allow
                Action: [ssm:PutParameter]
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/private/operator
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/public/operator/*
              - Sid: WriteOwnLog
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt RunsLog.Arn

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: "A run needs a person. See: tickseal dead-letters"
      Namespace: tickseal
      MetricName: DeadLetters
      Dimensions: [{Name: service, Value: !Ref TickFunction}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  BlockedRunsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: "A run is blocked. The tick's log names it and gives the cause."
      Namespace: tickseal
      MetricName: BlockedRuns
      Dimensions: [{Name: service, Value: !Ref TickFunction}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 3
      DatapointsToAlarm: 1  # a blocked run is counted once in 15 to 30 minutes
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  WatchdogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: "No scheduled tick has finished for 45 minutes. Check the rule and the tick's log."
      Namespace: tickseal
      MetricName: WatchdogTicks
      Dimensions: [{Name: service, Value: !Ref TickFunction}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 3
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  WakeDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: QueueIsOn
    Properties:
      AlarmDescription: "Wake-ups keep failing, so runs are late. Check the tick's log, then purge this queue."
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt WakeDeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

Outputs:
  Api:
    Description: The value for TICKSEAL_API.
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  Store:
    Description: The value for TICKSEAL_STORE.
    Value: !Sub dynamodb://${Table}
  TickFunction:
    Description: The function to invoke to rotate the engine's key.
    Value: !Ref TickFunction
