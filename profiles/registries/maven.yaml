# Maven prints its settings only through a plug-in. So a mirror is read from its file, and its own
# default from its complaint that it is offline.
profile: java
markers: [pom.xml, build.gradle, build.gradle.kts]
programs: [mvn]
files: [~/.m2/settings.xml]
in_files:
  - write: "<settings><mirrors><mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors></settings>"
    find: '(?s)\A.*?<mirror>.*?<url>(?P<url>[^<]+)</url>'
ask:
  - {words: [--offline, --quiet, --batch-mode, "absent:absent:1:absent"], fails: true}
settings:
  - find: 'Cannot access \S+ \((?P<url>[^)]+)\) in offline mode'
config: ~/.m2/settings.xml
heading: '<?xml version="1.0"?>'
