# Maven can print its settings only by downloading a plug-in, so they are read from its file.
profile: java
markers: [pom.xml, build.gradle, build.gradle.kts]
programs: [mvn]
files: [~/.m2/settings.xml]
settings:
  - write: "<settings><mirrors><mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors></settings>"
    find: '(?s)\A.*?<mirror>.*?<url>(?P<url>[^<]+)</url>'
    default: https://repo.maven.apache.org/maven2
config: ~/.m2/settings.xml
heading: '<?xml version="1.0"?>'
