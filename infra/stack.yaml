AWSTemplateFormatVersion: "2010-09-09"
Description: Storage, images, model registry, schedule and permissions for Heartline's SageMaker pipelines.

Metadata:
  cfn-lint:
    config:
      ignore_checks: [W1030]  # it tries each parameter's empty default, even where a condition rules that out

Parameters:
  Name:
    Description: Names the pipeline, the image repository and the model group. A second stack needs another.
    Type: String
    Default: heartline
    MaxLength: 63
    AllowedPattern: "[a-z][a-z0-9]+(-[a-z0-9]+)*"  # SageMaker writes names into ARNs in lower case
  ExistingRoleArn:
    Description: An execution role to use. Attach the JobPolicyArn output to it. Empty makes a role.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:iam::[0-9]{12}:role/.+)?"
  ExistingKeyArn:
    Description: A symmetric KMS key to use, whose key policy admits the role and the launchers. Empty makes a key.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/.+)?"
  PermissionsBoundaryArn:
    Description: A permissions boundary for the role that this stack makes.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:iam::([0-9]{12}|aws):policy/.+)?"
  CreatePolicies:
    Description: With false and an existing role, the stack makes nothing in IAM.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  ExistingScoringRoleArn:
    Description: With CreatePolicies false, your role for the function that chooses a model and for the schedule.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:iam::[0-9]{12}:role/.+)?"
  RecordsBucket:
    Description: Another bucket that holds patient records, which jobs may then read and launchers list.
    Type: String
    Default: ""
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
  RecordsPrefix:
    Description: Limits that to one prefix, such as exports/. Empty allows the whole bucket.
    Type: String
    Default: ""
    AllowedPattern: "([^/*?][^*?]*/)?"
  RecordsKeyArn:
    Description: The KMS key of the records in that bucket, if they have one.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/.+)?"
  Subnets:
    Description: Up to 16 subnet ids, separated by commas, to run jobs in your VPC. They need a route to S3, and
      an endpoint needs two zones.
    Type: String
    Default: ""
    AllowedPattern: "(subnet-[0-9a-f]+(,subnet-[0-9a-f]+){0,15})?"
  SecurityGroups:
    Description: Up to 5 security group ids, separated by commas, for those jobs.
    Type: String
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+){0,4})?"
  TagKey:
    Description: A tag for the resources, the pipeline and its jobs. For more, deploy with --tags.
    Type: String
    Default: ""
    MaxLength: 128
  TagValue:
    Description: That tag's value.
    Type: String
    Default: heartline
    MinLength: 1
    MaxLength: 256
  ScoringSchedule:
    Description: When to score, in UTC, such as cron(0 5 1 * ? *). Empty makes no schedule.
    Type: String
    Default: ""
    AllowedPattern: "(cron\\(.+\\))?"
    ConstraintDescription: >-
      must be a cron expression, such as cron(0 5 ? * MON *) for each week. A rate would fire as soon as the stack
      is made, before there is a pipeline to start
  ScoringQuestion:
    Description: The name of the question to score, such as heart-failure-5y. Empty means the only approved one.
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9-]{0,40}"
  ScoringDataUri:
    Description: The s3:// prefix with the records to score, ending in a slash.
    Type: String
    Default: ""
    AllowedPattern: "(s3://.+/)?"
  ScoringStudyUri:
    Description: A prefix with a study.toml and its steps' files, if those records or the model need one.
    Type: String
    Default: ""
    AllowedPattern: "(s3://.+/)?"
  ScoringInstanceType:
    Description: The machine that scores.
    Type: String
    Default: ml.m5.xlarge
    AllowedPattern: "ml\\.[a-z0-9-]+\\.[a-z0-9]+"
  ScoringVolumeGB:
    Description: Its disk, which must hold the records.
    Type: Number
    Default: 50
    MinValue: 1
    MaxValue: 16384
  AlertTopicArn:
    Description: Your SNS topic for failed scoring runs. Empty makes one, if there is a schedule or an AlertEmail.
    Type: String
    Default: ""
    AllowedPattern: "(arn:aws[a-z-]*:sns:[a-z0-9-]+:[0-9]{12}:.+)?"
  AlertEmail:
    Description: An address to subscribe to that topic.
    Type: String
    Default: ""
    AllowedPattern: "([^@ ]+@[^@ ]+)?"

Rules:
  ScheduleNeedsRecords:
    RuleCondition: !Not [!Equals [!Ref ScoringSchedule, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ScoringDataUri, ""]]
        AssertDescription: Give ScoringDataUri with ScoringSchedule.
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref Subnets, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroups, ""]]
        AssertDescription: Give SecurityGroups with Subnets.
  SecurityGroupsNeedSubnets:
    RuleCondition: !Not [!Equals [!Ref SecurityGroups, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref Subnets, ""]]
        AssertDescription: Give Subnets with SecurityGroups.
  ScheduleNeedsARole:
    RuleCondition: !And [!Equals [!Ref CreatePolicies, "false"], !Not [!Equals [!Ref ScoringSchedule, ""]]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ExistingScoringRoleArn, ""]]
        AssertDescription: Give ExistingScoringRoleArn for a schedule when CreatePolicies is false.
  NewRoleNeedsItsPolicy:
    RuleCondition: !Equals [!Ref CreatePolicies, "false"]
    Assertions:
      - Assert: !Not [!Equals [!Ref ExistingRoleArn, ""]]
        AssertDescription: Give ExistingRoleArn when CreatePolicies is false.

Conditions:
  MakeRole: !Equals [!Ref ExistingRoleArn, ""]
  MakeKey: !Equals [!Ref ExistingKeyArn, ""]
  MakePolicies: !Equals [!Ref CreatePolicies, "true"]
  CanScore: !Or [{Condition: MakePolicies}, !Not [!Equals [!Ref ExistingScoringRoleArn, ""]]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasRecordsBucket: !Not [!Equals [!Ref RecordsBucket, ""]]
  HasRecordsKey: !Not [!Equals [!Ref RecordsKeyArn, ""]]
  HasVpc: !Not [!Equals [!Ref Subnets, ""]]
  HasTag: !Not [!Equals [!Ref TagKey, ""]]
  HasSchedule: !Not [!Equals [!Ref ScoringSchedule, ""]]
  MakeScheduleRole: !And [{Condition: HasSchedule}, {Condition: MakePolicies}]
  HasScoringData: !Not [!Equals [!Ref ScoringDataUri, ""]]
  HasScoringQuestion: !Not [!Equals [!Ref ScoringQuestion, ""]]
  HasScoringStudy: !Not [!Equals [!Ref ScoringStudyUri, ""]]
  HasEmail: !Not [!Equals [!Ref AlertEmail, ""]]
  HasOwnTopic: !Not [!Equals [!Ref AlertTopicArn, ""]]
  HasAlerts: !Or [{Condition: HasSchedule}, {Condition: HasEmail}, {Condition: HasOwnTopic}]
  MakeTopic: !And [{Condition: HasAlerts}, !Not [{Condition: HasOwnTopic}]]

Resources:
  Key:
    Type: AWS::KMS::Key
    Condition: MakeKey
    # Without its key, the bucket that outlives the stack could never be read again.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: !Sub Encrypts the bucket and job volumes of ${Name}
      EnableKeyRotation: true
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: LetIamPoliciesDecide
            Effect: Allow
            Principal:
              AWS: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:root
            Action: kms:*
            Resource: "*"
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault:
              SSEAlgorithm: aws:kms
              KMSMasterKeyID: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      VersioningConfiguration:
        Status: Enabled
      LifecycleConfiguration:
        Rules:
          - Id: DropUnfinishedUploads
            Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 7
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}
          - Sid: OnlyKms  # an upload that names no encryption gets the bucket's
            Effect: Deny
            Principal: "*"
            Action: s3:PutObject
            Resource: !Sub ${Bucket.Arn}/*
            Condition:
              StringEquals: {s3:x-amz-server-side-encryption: AES256}

  # No lifecycle rule: a registered model names its image by digest, long after the tag has moved on.
  Repository:
    Type: AWS::ECR::Repository
    Properties:
      RepositoryName: !Ref Name
      EmptyOnDelete: true
      ImageScanningConfiguration:
        ScanOnPush: true
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  ModelGroup:
    Type: AWS::SageMaker::ModelPackageGroup
    Properties:
      ModelPackageGroupName: !Ref Name
      ModelPackageGroupDescription: Risk models that passed the gate
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  Role:
    Type: AWS::IAM::Role
    Condition: MakeRole
    Properties:
      Description: !Sub Runs the ${Name} pipeline and its jobs
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sagemaker.amazonaws.com}
            Action: sts:AssumeRole
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  JobPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakePolicies
    Properties:
      Description: !Sub What the ${Name} pipeline and its jobs may do
      Roles: !If [MakeRole, [!Ref Role], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: RunJobs  # SageMaker names a pipeline's jobs itself, and tags them
            Effect: Allow
            Action:
              - sagemaker:CreateProcessingJob
              - sagemaker:DescribeProcessingJob
              - sagemaker:StopProcessingJob
              - sagemaker:CreateTrainingJob
              - sagemaker:DescribeTrainingJob
              - sagemaker:StopTrainingJob
              - sagemaker:AddTags
              - sagemaker:ListTags
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:processing-job/pipelines-*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/pipelines-*
          - Sid: RegisterModels  # the Register step tries to create the group even where it exists
            Effect: Allow
            Action:
              - sagemaker:CreateModelPackageGroup
              - sagemaker:DescribeModelPackageGroup
              - sagemaker:CreateModelPackage
              - sagemaker:DescribeModelPackage
              - sagemaker:AddTags
              - sagemaker:ListTags
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/${Name}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${Name}/*
          - Sid: NeverApprove
            Effect: Deny
            Action: [sagemaker:CreateModelPackage, sagemaker:UpdateModelPackage]
            Resource: "*"
            Condition:
              StringEquals: {sagemaker:ModelApprovalStatus: Approved}
          - Sid: ChooseAModel
            Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt ChooseFunction.Arn
          - Sid: PassItselfToJobs
            Effect: Allow
            Action: iam:PassRole
            Resource: !If [MakeRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
            Condition:
              StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}
          - Sid: ReadInputs
            Effect: Allow
            Action: [s3:GetObject, s3:ListBucket, s3:GetBucketLocation]
            Resource:
              - !GetAtt Bucket.Arn
              - !Sub ${Bucket.Arn}/*
              - !If [HasRecordsBucket, !Sub "arn:${AWS::Partition}:s3:::${RecordsBucket}/${RecordsPrefix}*", !Ref AWS::NoValue]
          - Sid: ListRecords
            Effect: Allow
            Action: s3:ListBucket
            Resource: !If [HasRecordsBucket, !Sub "arn:${AWS::Partition}:s3:::${RecordsBucket}", !GetAtt Bucket.Arn]
            Condition:
              StringLike: {s3:prefix: !Sub "${RecordsPrefix}*"}
          - Sid: LocateRecords
            Effect: Allow
            Action: s3:GetBucketLocation
            Resource: !If [HasRecordsBucket, !Sub "arn:${AWS::Partition}:s3:::${RecordsBucket}", !GetAtt Bucket.Arn]
          - Sid: DecryptRecords
            Effect: Allow
            Action: kms:Decrypt
            Resource: !If [HasRecordsKey, !Ref RecordsKeyArn, !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]]
          - Sid: WriteResults
            Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: [!Sub "${Bucket.Arn}/runs/*", !Sub "${Bucket.Arn}/scores/*"]
          - Sid: WriteOfflineFeatures
            Effect: Allow
            Action: [s3:PutObject, s3:PutObjectAcl, s3:GetBucketAcl]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/feature-store/*"]
          - Sid: KeepTheirTables
            Effect: Allow
            Action: [glue:GetTable, glue:UpdateTable]
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/sagemaker_featurestore
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/sagemaker_featurestore/*
          - Sid: UseKey
            Effect: Allow
            Action: [kms:Encrypt, kms:Decrypt, kms:ReEncrypt*, kms:GenerateDataKey*, kms:DescribeKey]
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
          - Sid: GrantKeyToVolumes
            Effect: Allow
            Action: kms:CreateGrant
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
            Condition:
              Bool: {kms:GrantIsForAWSResource: "true"}
          - Sid: GrantKeyThroughSageMaker
            Effect: Allow
            Action: kms:CreateGrant
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
            Condition:
              StringEquals: {kms:ViaService: !Sub "sagemaker.${AWS::Region}.amazonaws.com"}
          - Sid: PullImages
            Effect: Allow
            Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer, ecr:DescribeImages]
            Resource: !GetAtt Repository.Arn
          - Sid: SignInToEcrAndJoinVpc
            Effect: Allow
            Action: !If
              - HasVpc
              - - ecr:GetAuthorizationToken
                - ec2:CreateNetworkInterface
                - ec2:CreateNetworkInterfacePermission
                - ec2:DeleteNetworkInterface
                - ec2:DeleteNetworkInterfacePermission
                - ec2:DescribeDhcpOptions
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSecurityGroups
                - ec2:DescribeSubnets
                - ec2:DescribeVpcs
              - - ecr:GetAuthorizationToken
            Resource: "*"
          - Sid: WriteLogs
            Effect: Allow
            Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/*
          - Sid: WriteMetrics
            Effect: Allow
            Action: cloudwatch:PutMetricData
            Resource: "*"
            Condition:
              StringLike: {cloudwatch:namespace: ["/aws/sagemaker/*", "AWS/SageMaker*"]}

  LaunchPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakePolicies
    Properties:
      Description: !Sub Launch and operate ${Name} runs, and approve their models
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: FindTheStack
            Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - Sid: OperateThePipeline
            Effect: Allow
            Action:
              - sagemaker:CreatePipeline
              - sagemaker:UpdatePipeline
              - sagemaker:DescribePipeline
              - sagemaker:DescribePipelineDefinitionForExecution
              - sagemaker:RetryPipelineExecution
              - sagemaker:AddTags
              - sagemaker:StartPipelineExecution
              - sagemaker:StopPipelineExecution
              - sagemaker:DescribePipelineExecution
              - sagemaker:ListPipelineExecutions
              - sagemaker:ListPipelineExecutionSteps
              - sagemaker:ListPipelineParametersForExecution
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}/*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}-scoring
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}-scoring/*
          - Sid: PassTheRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !If [MakeRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
            Condition:
              StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}
          - Sid: SeeJobs
            Effect: Allow
            Action: [sagemaker:DescribeProcessingJob, sagemaker:DescribeTrainingJob]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:processing-job/pipelines-*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/pipelines-*
          - Sid: ReadLogs
            Effect: Allow
            Action: logs:FilterLogEvents
            Resource:
              - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/ProcessingJobs:*
              - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs:*
          - Sid: ApproveModels
            Effect: Allow
            Action: [sagemaker:ListModelPackages, sagemaker:DescribeModelPackage, sagemaker:UpdateModelPackage]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/${Name}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${Name}/*
          - Sid: StopServingRejectedModels
            Effect: Allow
            Action: [sagemaker:DescribeEndpoint, sagemaker:DeleteEndpoint]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${Name}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${Name}--*
          - Sid: ReadResults
            Effect: Allow
            Action: [s3:GetObject, s3:ListBucket]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - Sid: UploadInputsAndExports  # not runs/, where the results behind a registered model are
            Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: [!Sub "${Bucket.Arn}/inputs/*", !Sub "${Bucket.Arn}/exports/*"]
          - Sid: RemoveStaleExports
            Effect: Allow
            Action: s3:DeleteObject
            Resource: !Sub ${Bucket.Arn}/exports/*
          - Sid: UseKey
            Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
          - Sid: FindAndPushImages
            Effect: Allow
            Action:
              - ecr:DescribeImages
              - ecr:BatchCheckLayerAvailability
              - ecr:BatchGetImage
              - ecr:InitiateLayerUpload
              - ecr:UploadLayerPart
              - ecr:CompleteLayerUpload
              - ecr:PutImage
            Resource: !GetAtt Repository.Arn
          - Sid: PullSparkBaseImage
            Effect: Allow
            Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/sagemaker-spark-processing
          - Sid: SignInToEcr
            Effect: Allow
            Action: ecr:GetAuthorizationToken
            Resource: "*"
          - Sid: ListRecords
            Effect: Allow
            Action: s3:ListBucket
            Resource: !If [HasRecordsBucket, !Sub "arn:${AWS::Partition}:s3:::${RecordsBucket}", !GetAtt Bucket.Arn]
            Condition:
              StringLike: {s3:prefix: !Sub "${RecordsPrefix}*"}

  DeployPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakePolicies
    Properties:
      Description: !Sub Beside the launch policy, serve ${Name} models and fill its feature groups
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: KeepTheEndpoints
            Effect: Allow
            Action:
              - sagemaker:CreateModel
              - sagemaker:DeleteModel
              - sagemaker:CreateEndpointConfig
              - sagemaker:DescribeEndpointConfig
              - sagemaker:DeleteEndpointConfig
              - sagemaker:CreateEndpoint
              - sagemaker:DescribeEndpoint
              - sagemaker:UpdateEndpoint
              - sagemaker:DeleteEndpoint
              - sagemaker:InvokeEndpoint
              - sagemaker:AddTags
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model/${Name}-v*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint-config/${Name}-v*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${Name}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${Name}--*
          - Sid: FindOldConfigurationsAndZones
            Effect: Allow
            Action: [sagemaker:ListEndpointConfigs, ec2:DescribeSubnets]
            Resource: "*"
          - Sid: CopyCheckedModels  # where no job can write
            Effect: Allow
            Action: s3:PutObject
            Resource: !Sub ${Bucket.Arn}/deployed/*
          - Sid: FillFeatureGroups
            Effect: Allow
            Action: [sagemaker:CreateFeatureGroup, sagemaker:DescribeFeatureGroup, sagemaker:PutRecord, sagemaker:AddTags]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:feature-group/${Name}*
          - Sid: MakeTheirTables
            Effect: Allow
            Action: [glue:GetDatabase, glue:CreateDatabase, glue:GetTable, glue:CreateTable]
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/sagemaker_featurestore
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/sagemaker_featurestore/*
          - Sid: GrantKeyToEndpoints
            Effect: Allow
            Action: kms:CreateGrant
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
            Condition:
              Bool: {kms:GrantIsForAWSResource: "true"}
          - Sid: SeeKey
            Effect: Allow
            Action: kms:DescribeKey
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
          - Sid: LetOnlineStoresUseKey
            Effect: Allow
            Action: [kms:CreateGrant, kms:RetireGrant, kms:RevokeGrant, kms:ListGrants, kms:Encrypt, kms:ReEncrypt*]
            Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
            Condition:
              StringLike: {kms:ViaService: "sagemaker.*"}

  ChooseRole:
    Type: AWS::IAM::Role
    Condition: MakePolicies
    Properties:
      Description: !Sub Looks up the model that the ${Name} scoring pipeline uses
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: ReadTheRegistry
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sagemaker:ListModelPackages, sagemaker:DescribeModelPackage]
                Resource:
                  - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/${Name}
                  - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${Name}/*
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${Bucket.Arn}/runs/*/model.tar.gz
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  # The scoring pipeline's first step. Its rules are those of pipeline/runs/models.py and pipeline/aws/registry.py.
  ChooseFunction:
    Type: AWS::Lambda::Function
    Condition: CanScore
    Properties:
      Description: !Sub Finds a question's approved ${Name} model, or a given version
      Role: !If [MakePolicies, !GetAtt ChooseRole.Arn, !Ref ExistingScoringRoleArn]
      Runtime: python3.13
      Handler: index.choose
      MemorySize: 256
      Timeout: 120
      Code:
        ZipFile: |
          import hashlib
          import io
          import json
          import re
          import tarfile

          import boto3


          def model_uri(package):
              return package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]


          def model_object(package):
              bucket, _, key = model_uri(package).removeprefix("s3://").partition("/")
              return boto3.client("s3").get_object(Bucket=bucket, Key=key)


          def question_of(package):
              name = package.get("CustomerMetadataProperties", {}).get("name", "none")
              if name != "none":
                  return name
              # It was registered without a name, so take the one that Study.question_name gives.
              with tarfile.open(fileobj=io.BytesIO(model_object(package)["Body"].read())) as archive:
                  [record] = [each for each in archive if each.name.removeprefix("./") == "heartline.json"]
                  study = json.load(archive.extractfile(record))["study"]
              outcome = re.sub("[^a-z0-9]+", "-", study["outcome"]["name"].lower())[:32].strip("-") or "outcome"
              horizon = f"{study['horizon_days']}d" if study.get("horizon_days") else f"{study['horizon_years']}y"
              return study.get("name") or f"{outcome}-{horizon}"


          def find(group, wanted):
              sagemaker = boto3.client("sagemaker")
              pages = sagemaker.get_paginator("list_model_packages").paginate(ModelPackageGroupName=group)
              approved = {}
              for each in sorted(pages.search("ModelPackageSummaryList"), key=lambda each: each["ModelPackageVersion"]):
                  if str(each["ModelPackageVersion"]) == wanted.lstrip("0"):
                      return sagemaker.describe_model_package(ModelPackageName=each["ModelPackageArn"])
                  if wanted.startswith("approved") and each.get("ModelApprovalStatus") == "Approved":
                      package = sagemaker.describe_model_package(ModelPackageName=each["ModelPackageArn"])
                      approved["approved:" + question_of(package)] = package
              if not wanted.startswith("approved"):
                  raise LookupError(f"There is no model version {wanted}.")
              if not approved:
                  raise LookupError("No model is approved.")
              if wanted == "approved" and len(approved) == 1:
                  return approved.popitem()[1]
              if wanted not in approved:
                  raise LookupError(
                      f"'{wanted}' names no one model. Choose from {', '.join(sorted(approved))}. "
                      "For the schedule, set the stack's ScoringQuestion."
                  )
              return approved[wanted]


          def choose(event, context):
              package = find(event["group"], event["version"])
              version, model = package["ModelPackageVersion"], model_uri(package)
              if package.get("ModelApprovalStatus") == "Rejected":
                  raise LookupError(f"Model version {version} was rejected.")
              # The job holds the file against this digest. An approval in the console notes none.
              sha256 = package.get("CustomerMetadataProperties", {}).get("sha256")
              if not sha256:
                  stored = model_object(package)
                  if stored["LastModified"] > package["CreationTime"]:
                      raise LookupError(f"The file of model version {version} has changed since it was registered.")
                  sha256 = hashlib.sha256(stored["Body"].read()).hexdigest()
              study = model if event["study"] == "none" else event["study"]  # a job's input cannot be left out
              return {"version": str(version), "model": model, "sha256": sha256, "study": study}
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  ScheduleRole:
    Type: AWS::IAM::Role
    Condition: MakeScheduleRole
    Properties:
      Description: !Sub Starts the ${Name} scoring pipeline
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      Policies:
        - PolicyName: StartScoring
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sagemaker:StartPipelineExecution
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}-scoring
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  ScheduleGroup:  # the scheduler's metrics go by group
    Type: AWS::Scheduler::ScheduleGroup
    Condition: HasSchedule
    Properties:
      Name: !Ref Name
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  Schedule:
    Type: AWS::Scheduler::Schedule
    Condition: HasSchedule
    Properties:
      Description: !If [HasScoringQuestion, !Sub "Scores ${ScoringQuestion}", Scores the one approved question]
      GroupName: !Ref ScheduleGroup
      ScheduleExpression: !Ref ScoringSchedule
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}-scoring
        RoleArn: !If [MakeScheduleRole, !GetAtt ScheduleRole.Arn, !Ref ExistingScoringRoleArn]
        RetryPolicy: {MaximumRetryAttempts: 3, MaximumEventAgeInSeconds: 3600}
        SageMakerPipelineParameters:
          PipelineParameterList:
            - {Name: DataUri, Value: !Ref ScoringDataUri}
            - {Name: ModelVersion, Value: !If [HasScoringQuestion, !Sub "approved:${ScoringQuestion}", approved]}
            - {Name: StudyUri, Value: !If [HasScoringStudy, !Ref ScoringStudyUri, none]}
            - {Name: OutputUri, Value: !Sub "s3://${Bucket}/scores"}
            - {Name: RoleArn, Value: !If [MakeRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]}
            - {Name: ImageUri, Value: !Sub "${Repository.RepositoryUri}:latest"}
            - {Name: KmsKeyArn, Value: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]}
            - {Name: ModelPackageGroupName, Value: !Ref Name}
            - {Name: ProcessingInstanceType, Value: !Ref ScoringInstanceType}
            - {Name: ProcessingVolumeSizeInGB, Value: !Ref ScoringVolumeGB}

  # Its messages name a run and say that it failed. They hold nothing about patients.
  Topic:
    Type: AWS::SNS::Topic
    Condition: MakeTopic
    Properties:
      DisplayName: !Sub ${Name} scoring
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  TopicPolicy:
    Type: AWS::SNS::TopicPolicy
    Condition: MakeTopic
    Properties:
      Topics: [!Ref Topic]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: FailedRuns
            Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sns:Publish
            Resource: !Ref Topic
          - Sid: MissedRuns
            Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: sns:Publish
            Resource: !Ref Topic
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}

  Subscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties:
      TopicArn: !If [MakeTopic, !Ref Topic, !Ref AlertTopicArn]
      Protocol: email
      Endpoint: !Ref AlertEmail

  FailureRule:
    Type: AWS::Events::Rule
    Condition: HasAlerts
    Properties:
      Description: !Sub Tells of each failed ${Name} scoring run, alarms included
      EventPattern:
        source: [aws.sagemaker]
        detail-type: [SageMaker Model Building Pipeline Execution Status Change]
        detail:
          pipelineArn: [!Sub "arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:pipeline/${Name}-scoring"]
          currentPipelineExecutionStatus: [Failed]
      Targets:
        - Id: alert
          Arn: !If [MakeTopic, !Ref Topic, !Ref AlertTopicArn]
          InputTransformer:
            InputPathsMap: {run: $.detail.pipelineExecutionArn}
            InputTemplate: !Sub '"Scoring failed, or raised an alarm: <run>. See: heartline runs show --aws --stack ${AWS::StackName}"'
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

  MissedRunAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasSchedule
    Properties:
      AlarmDescription: The schedule could not start the scoring pipeline. 'heartline score --aws' puts it in place.
      Namespace: AWS/Scheduler
      MetricName: InvocationDroppedCount
      Dimensions: [{Name: ScheduleGroup, Value: !Ref ScheduleGroup}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!If [MakeTopic, !Ref Topic, !Ref AlertTopicArn]]
      Tags: !If [HasTag, [{Key: !Ref TagKey, Value: !Ref TagValue}], !Ref AWS::NoValue]

Outputs:
  BucketName:
    Value: !Ref Bucket
  KmsKeyArn:
    Value: !If [MakeKey, !GetAtt Key.Arn, !Ref ExistingKeyArn]
  RoleArn:
    Value: !If [MakeRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
  ImageUri:
    Value: !Sub ${Repository.RepositoryUri}:latest
  SparkImageUri:
    Value: !Sub ${Repository.RepositoryUri}:spark
  PipelineName:
    Value: !Ref Name
  ModelPackageGroupName:
    Value: !Ref Name
  JobPolicyArn:
    Condition: MakePolicies
    Value: !Ref JobPolicy
  LaunchPolicyArn:
    Condition: MakePolicies
    Value: !Ref LaunchPolicy
  DeployPolicyArn:
    Condition: MakePolicies
    Value: !Ref DeployPolicy
  ChooseFunctionArn:
    Condition: CanScore
    Value: !GetAtt ChooseFunction.Arn
  ScoringInstanceType:
    Value: !Ref ScoringInstanceType
  ScoringVolumeGB:
    Value: !Ref ScoringVolumeGB
  ScoringDataUri:
    Condition: HasScoringData
    Value: !Ref ScoringDataUri
  ScoringQuestion:
    Condition: HasScoringQuestion
    Value: !Ref ScoringQuestion
  ScoringStudyUri:
    Condition: HasScoringStudy
    Value: !Ref ScoringStudyUri
  AlertTopicArn:
    Condition: HasAlerts
    Value: !If [MakeTopic, !Ref Topic, !Ref AlertTopicArn]
  Subnets:
    Condition: HasVpc
    Value: !Ref Subnets
  SecurityGroups:
    Condition: HasVpc
    Value: !Ref SecurityGroups
  TagKey:
    Condition: HasTag
    Value: !Ref TagKey
  TagValue:
    Condition: HasTag
    Value: !Ref TagValue
