"""The AWS operations that answer with a credential, by the name that their service signs with.

A test compares this with botocore's models of the services.
"""

# Each has its method and path, if it is not called by its name. `*` stands for one segment.
MINTING: dict[str, dict[str, str]] = {
    "account-access": {"GetRoleCredentials": "GET /access/credentials"},
    "cloudwatch": dict.fromkeys(("GetSpaceCredentialsForOrganization", "GetSpaceDataAccess"), ""),
    "codeartifact": {"GetAuthorizationToken": "POST /v1/authorization-token"},
    "codepipeline": dict.fromkeys(("GetJobDetails", "GetThirdPartyJobDetails", "PollForJobs"), ""),
    "cognito-identity": dict.fromkeys(
        ("GetCredentialsForIdentity", "GetOpenIdTokenForDeveloperIdentity"), ""
    ),
    "datazone": {
        "GetConnection": "GET /v2/domains/*/connections/*",
        "GetEnvironmentCredentials": "GET /v2/domains/*/environments/*/credentials",
    },
    "deadline": {
        "AssumeFleetRoleForRead": "GET /*/farms/*/fleets/*/read-roles",
        "AssumeFleetRoleForWorker": "GET /*/farms/*/fleets/*/workers/*/fleet-roles",
        "AssumeQueueRoleForRead": "GET /*/farms/*/queues/*/read-roles",
        "AssumeQueueRoleForUser": "GET /*/farms/*/queues/*/user-roles",
        "AssumeQueueRoleForWorker": "GET /*/farms/*/fleets/*/workers/*/queue-roles",
    },
    "ecr": {"GetAuthorizationToken": ""},
    "ecr-public": {"GetAuthorizationToken": ""},
    "eks-auth": {"AssumeRoleForPodIdentity": "POST /clusters/*/assume-role-for-pod-identity"},
    "gamelift": dict.fromkeys(
        ("CreateBuild", "GetComputeAccess", "GetInstanceAccess", "RequestUploadCredentials"), ""
    ),
    "iam": dict.fromkeys(
        ("CreateAccessKey", "CreateServiceSpecificCredential", "ResetServiceSpecificCredential"), ""
    ),
    "lakeformation": dict.fromkeys(
        (
            "AssumeDecoratedRoleWithSAML",
            "GetTemporaryDataLocationCredentials",
            "GetTemporaryGlueFunctionCredentials",
            "GetTemporaryGluePartitionCredentials",
            "GetTemporaryGlueTableCredentials",
        ),
        "",
    ),
    "lightsail": dict.fromkeys(("CreateBucketAccessKey", "GetBucketAccessKeys"), ""),
    "s3": {"GetDataAccess": "GET /v20180820/accessgrantsinstance/dataaccess"},
    "s3express": {"CreateSession": "GET ?session"},
    "ssm": {"GetAccessToken": ""},
    "sts": dict.fromkeys(
        (
            *("AssumeRole", "AssumeRoleWithSAML", "AssumeRoleWithWebIdentity", "AssumeRoot"),
            *("GetDelegatedAccessToken", "GetFederationToken", "GetScopedCredentials"),
            *("GetServiceBearerToken", "GetSessionToken", "GetWebIdentityToken"),
        ),
        "",
    ),
}
