#!/bin/sh
# `jar` is a Java program that saves through a temporary file with a random name.
set -eu

prepare() {
    echo text >a.txt
}

run() {
    jar --create --date 2001-02-03T04:05:06Z --file all.jar a.txt
    test -s all.jar
}

"$1"
