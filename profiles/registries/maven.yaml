# Maven prints its settings only through a plug-in. So a mirror is read from its file, and its own
# default from its complaint that it is offline.
profile: java
markers: [pom.xml]
programs: [mvn]
carry:
  - from: ~/.m2/settings.xml
    # Maven does not start without its installation's own file, so that is not hidden.
    visible: ["${MAVEN_HOME?}/conf/settings.xml", "${M2_HOME?}/conf/settings.xml"]
    to: ~/.m2/settings.xml
    format: xml
    urls: 'settings/.*/(?:mirror|repository|pluginRepository)/(?!maven-default-http)(?P<name>[^/]+)/url'
    main: 'settings/.*/(mirrorOf=(.*,)?(\*|external:\*|central)(,.*)?|repository/central/url=.*)'
    users: 'settings/servers/server/(?P<name>[^/]+)/username'
    secrets: 'settings/servers/server/(?P<name>[^/]+)/(password|configuration/httpHeaders/.*/value)'
    unreadable: '\{.+\}'
    keep:
      - 'settings/mirrors/mirror/(?!maven-default-http)[^/]+/(id|mirrorOf|blocked)'
      - 'settings/profiles/profile/[^/]+/(id|activation/.*|.*[rR]epository/[^/]+/(id|.*/(enabled|updatePolicy)))'
      - 'settings/(activeProfiles|pluginGroups)/.*|settings/servers/server/[^/]+/(id|.*/httpHeaders/.*/name)'
ask:
  - {words: [--offline, --quiet, --batch-mode, "absent:absent:1:absent"], fails: true}
settings:
  - find: 'Cannot access \S+ \((?P<url>[^)]+)\) in offline mode'
# A company's authority may have been imported into the JDK alone.
java_stores: true
