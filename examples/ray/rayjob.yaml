# A KubeRay job that runs job.py on a cluster of its own: kubectl apply -f rayjob.yaml
# Build the image from Ray's, with Shoal's wheel installed and job.py in /app. Put your own bucket in the entrypoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: shoal
spec:
  entrypoint: python /app/job.py /data/clicks s3://your-bucket/run
  shutdownAfterJobFinishes: true
  # A job that is started again goes on from its last checkpoint.
  backoffLimit: 2
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        disable-usage-stats: "true"
      template:
        spec: &pod
          containers:
            - name: ray
              image: your-registry/shoal:latest
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: your-click-logs}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 0
        maxReplicas: 3
        rayStartParams: {}
        template:
          spec: *pod
