# A build names its repositories itself, and an init script or a property sends it to a mirror.
profile: java
markers: [build.gradle, build.gradle.kts, settings.gradle, settings.gradle.kts]
programs: [gradle]
optional: true
signs: [~/.gradle, "${GRADLE_USER_HOME?}"]
variables: [ORG_GRADLE_PROJECT_]
default: [https://repo.maven.apache.org/maven2, https://plugins.gradle.org/m2,
          https://plugins-artifacts.gradle.org]
carry:
  - from: ["${GRADLE_USER_HOME?}/init.gradle", "${GRADLE_USER_HOME?}/init.gradle.kts",
           "${GRADLE_USER_HOME?}/init.d/*.gradle*",
           ~/.gradle/init.gradle, ~/.gradle/init.gradle.kts, ~/.gradle/init.d/*.gradle*]
    to: ~/.gradle/init.d
    each: repositories
    format: script
    urls: '(?P<name>[^/]+)/.*/["'']/\d+'
    users: '(?P<name>[^/]+)/\W*username\W*/["'']/\d+'
    # Any string in such a statement, unless it is the name of a variable or a property.
    secrets: '(?i)(?P<name>[^/]+)/(?!.*(?:getenv|property|variable|get)\( */|.*\[ */).*(passw|token|secret|key|value).*/["'']/\d+'
    keep: .*
    mentioned: &statements '(?i).*\b(user|username|password|value|url|setUrl|name)\b.*'
  - from: ["${GRADLE_USER_HOME?}/gradle.properties", ~/.gradle/gradle.properties]
    to: ~/.gradle/gradle.properties
    format: lines
    urls: '(?i)(?!systemProp)(?P<name>.+?)[._]?(context|repo)?ur[li]'
    users: '(?i)(?!systemProp)(?P<name>.+?)[._]?user(name)?'
    secrets: '(?i)(?!systemProp)(?P<name>.+?)[._]?(password|token)'
    authorities: systemProp.javax.net.ssl.trustStore
    keep: 'org\.gradle\.(daemon|parallel|caching|workers\.max|console|configuration-cache)'
    mentioned: *statements
  - urls: '(?i)ORG_GRADLE_PROJECT_(?P<name>.+?)_?(context|repo)?ur[li]'
    users: '(?i)ORG_GRADLE_PROJECT_(?P<name>.+?)_?user(name)?'
    secrets: '(?i)ORG_GRADLE_PROJECT_(?P<name>.+?)_?(password|token)'
    mentioned: *statements
# A company's authority may have been imported into the JDK alone.
java_stores: true
