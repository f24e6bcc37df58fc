# Runs weight-sync on two pods with two GPUs each. Put the name of your image below, and then:
#
#     openssl rand -hex 32 | kubectl create secret generic weight-sync --from-file=secret=/dev/stdin
#     kubectl apply --filename job.yaml
#     kubectl logs --follow --selector job-name=weight-sync --tail=-1
#
# It asks for RDMA devices. What to change, by the network between the nodes:
#
#   InfiniBand  The resource's name. Each site chooses it, and `kubectl describe node` lists it under Allocatable. The
#               shared device plugin gives rdma/NAME, and one unit has all its devices. The SR-IOV plugin gives a name
#               such as nvidia.com/NAME, and a unit is one device, so ask for one for each GPU.
#   RoCE        The same. A pod also needs an address on that network, so name your site's network attachment in the
#               pod's annotation k8s.v1.cni.cncf.io/networks.
#   EFA         Ask for vpc.amazonaws.com/efa and hugepages-2Mi in its place, with a request for memory. The image
#               needs AWS's libfabric and aws-ofi-nccl added, or else NCCL goes by sockets.
#   No RDMA     Remove the resource, or the pods stay pending. IPC_LOCK can go too.

# It gives pod N the name weight-sync-N.weight-sync.
apiVersion: v1
kind: Service
metadata:
  name: weight-sync
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: weight-sync
---
apiVersion: batch/v1
kind: Job
metadata:
  name: weight-sync
spec:
  # Each pod gets its rank in JOB_COMPLETION_INDEX.
  completionMode: Indexed
  # These two and --nodes must be equal.
  completions: 2
  parallelism: 2
  # A new pod cannot join a run that has begun.
  backoffLimit: 0
  template:
    spec:
      subdomain: weight-sync
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The group of the image's user, which gets to read the secret.
        fsGroup: 10001
      containers:
        - name: rdt-host
          # Built from the Dockerfile beside this file.
          image: rdt-host:0.2.0
          args:
            - run
            - weight-sync
            - --device=cuda
            - --nodes=2
            - --coordinator=weight-sync-0.weight-sync:29600
            - --secret-file=/etc/rdt-host/secret
            - --
            - --trainers=1
            - --rollouts=3
          resources:
            limits:
              nvidia.com/gpu: 2
              rdma/rdma_shared_device_a: 1
          securityContext:
            # RDMA locks the memory that it registers, and a pod cannot raise its limit on that. The image's entry point
            # passes this capability on to rdt-host, so a `command` must go through it too. If policy forbids the
            # capability, or sets allowPrivilegeEscalation to false, give the nodes' runtime LimitMEMLOCK=infinity.
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK]
          volumeMounts:
            - name: secret
              mountPath: /etc/rdt-host
              readOnly: true
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: secret
          secret:
            secretName: weight-sync
            # 0440 in octal, which YAML's versions spell differently. rdt-host refuses the default, which all can read.
            defaultMode: 288
        # NCCL needs more than a container's 64 MiB.
        - name: shared-memory
          emptyDir:
            medium: Memory
