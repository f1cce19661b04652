# Gives each pod a DNS name for the rendezvous, such as trainer-0.trainer.
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: trainer}
