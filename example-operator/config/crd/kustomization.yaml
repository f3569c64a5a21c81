apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- example.hookcert.io_workspaces.yaml
patches:
- path: conversion.yaml
