# Gives a guest its name and an ordinary user, whom root can log in as.
echo guest > /etc/hostname
printf '127.0.0.1 localhost guest\n' > /etc/hosts
rm -f /etc/resolv.conf /etc/apt/sources.list
touch /etc/resolv.conf
useradd --create-home --shell /bin/bash --password '*' person
echo 'person ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/person
mkdir -p /root/.ssh
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -D -o person -m 600 /root/.ssh/id_ed25519.pub /home/person/.ssh/authorized_keys
chown -R person: /home/person
